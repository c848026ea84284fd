// `expose`, `open` and `read`, whatever carries the connection.
import assert from 'node:assert/strict';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { seeded } from '../simulation/random.js';
import { KiB, MiB, coded, host, stillPending, transfer, until } from '../support/connected.js';
import { BLOCK, assertRead, readAll, share, stamp, stampsOf } from '../support/exposed.js';
import { assertPattern, pattern } from '../support/pattern.js';

const onRdma = ({ near }) => near.info.transport === 'rdma';

async function assertAlive({ near, far }) {
  assertPattern((await transfer(near, far, pattern(100))).data, 100);
  assert.equal(near.stats().reconnects, 0);
}

/** Ranges that fill `into` with the exposure's first `size` bytes, again and again. */
const overAndOver = (into, size) =>
  Array.from({ length: into.length / size }, (_, at) => ({
    offset: 0,
    into: into.subarray(at * size, (at + 1) * size),
  }));

export function readCases(pairTest) {
  pairTest('reads of any offset and length arrive exact, and touch nothing beside them', async (pair) => {
    const size = 2 * MiB + 777;
    const bytes = pattern(size + 13).subarray(13);
    const { exposure, remote } = await share(pair, bytes);
    assert.deepEqual(
      [exposure.name, exposure.size, remote.size, remote.oneSided],
      ['bytes', size, size, onRdma(pair)],
    );
    const { pick } = seeded(1);
    const offsets = [0, 1, BLOCK - 1, BLOCK, 3 * BLOCK + 5, MiB - 1, MiB];
    const lengths = [0, 1, 100, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK, 70_001];
    const scattered = Array.from({ length: 120 }, () => [pick(offsets), pick(lengths)]);
    await Promise.all([
      assertRead(remote, bytes, scattered),
      assertRead(remote, bytes, [[0, size]]),
      assertRead(remote, bytes, [[5, size - 6]]),
      ...[0, 1, 777, 778, 20_000].map((length) => assertRead(remote, bytes, [[size - length, length]])),
      remote.read([]),
    ]);
    const [words, buffer] = [new Float64Array(9), new SharedArrayBuffer(9000)];
    await remote.read([
      { offset: 3, into: words },
      { offset: 0, into: buffer },
    ]);
    assert.deepEqual(Buffer.from(words.buffer), bytes.subarray(3, 75));
    assert.deepEqual(Buffer.from(buffer), bytes.subarray(0, 9000));
    assert.equal(pair.nearContext.stats().verification.mismatches, 0);
    assert.equal(remote.oneSided, onRdma(pair));
  });

  pairTest('both ends read from each other at once, and pending reads are counted', async (pair) => {
    const { near, far, nearContext } = pair;
    const { remote } = await share(pair, pattern(MiB, 1));
    await nearContext.expose('bytes', pattern(MiB, 2));
    await nearContext.expose('nothing', Buffer.alloc(0));
    const back = await far.open('bytes');
    const reads = [readAll(remote), readAll(remote), readAll(back)];
    assert.deepEqual([near.stats().pending.reads, far.stats().pending.reads], [2, 1]);
    for (const [at, bytes] of (await Promise.all(reads)).entries()) assertPattern(bytes, MiB, at < 2 ? 1 : 2);
    assert.equal(near.stats().pending.reads, 0);
    assert.equal((await readAll(await far.open('nothing'))).length, 0);
  });

  pairTest(
    'exposed memory is closed until a connection is accepted, and to a server that was only dialled',
    async ({ nearContext, farContext, server }) => {
      await Promise.all([nearContext, farContext].map((context) => context.expose('bytes', pattern(BLOCK))));
      const dialled = await nearContext.connect({ host, port: server.address().port });
      const opening = dialled.open('bytes');
      assert.ok(await stillPending(opening, 100));
      const accepted = await server.accept();
      assertPattern(await readAll(await opening), BLOCK);
      await assert.rejects(accepted.open('bytes'), coded('NOT_EXPOSED', { message: /allowReads/ }));
      for (const { reads } of [dialled.stats(), nearContext.stats()])
        assert.deepEqual(reads, { calls: 1, bytes: BLOCK });
    },
  );

  pairTest('a read is not starved by an owner that is always in the middle of a change', async (pair) => {
    const bytes = Buffer.alloc(BLOCK);
    const { exposure, remote } = await share(pair, bytes);
    let publications = 0;
    const update = setInterval(() => {
      bytes.writeUInt32LE(++publications, 4);
      void exposure.publish();
      bytes.writeUInt32LE(publications + 1, 0);
    }, 2);
    bytes.writeUInt32LE(1, 0);
    const read = await readAll(remote).finally(() => clearInterval(update));
    assert.ok(read.readUInt32LE(0) > 0 && read.readUInt32LE(0) === read.readUInt32LE(4));
    assert.equal(pair.nearContext.stats().verification.mismatches, 0);
  });

  pairTest('a change is refused until it is published, and only in its own block', async (pair) => {
    const bytes = pattern(100 * BLOCK);
    const { exposure, remote } = await share(pair, bytes);
    bytes[7 * BLOCK + 9] ^= 1;
    await assert.rejects(readAll(remote), coded('BUFFER_CHANGED', { message: /publish\(\)/ }));
    await assertRead(remote, bytes, [
      [0, 7 * BLOCK],
      [8 * BLOCK, 92 * BLOCK],
    ]);
    const waiting = assertRead(remote, bytes, [[7 * BLOCK, 1]]);
    await sleep(10);
    await exposure.publish({ offset: 7 * BLOCK + 9, length: 1 });
    await waiting;
    bytes.fill(3);
    await exposure.publish();
    assert.deepEqual(await readAll(remote), bytes);
    assert.equal(remote.oneSided, onRdma(pair));
    await assertAlive(pair);
  });

  pairTest('while the owner publishes, each block is of one publication, and of no old one', async (pair) => {
    const bytes = stamp(Buffer.alloc(80 * BLOCK), 0);
    const { exposure, remote } = await share(pair, bytes);
    let published = 0;
    let reading = true;
    const publishing = (async () => {
      while (reading) {
        stamp(bytes, published + 1);
        await exposure.publish();
        published++;
      }
    })();
    const reader = async () => {
      for (let round = 0; round < 8 || published < 8; round++) {
        const least = published;
        await setImmediate();
        assert.ok(Math.min(...stampsOf(await readAll(remote))) >= least);
      }
    };
    await Promise.all([reader(), reader()]).finally(() => (reading = false));
    await publishing;
  });

  pairTest('a close with reads in flight fails only those, and the name can be used again', async (pair) => {
    const bytes = pattern(2 * MiB);
    const { exposure, remote } = await share(pair, bytes);
    const other = await share(pair, pattern(MiB, 1), 'other');
    await assert.rejects(pair.near.open('unknown'), coded('NOT_EXPOSED', { message: /"unknown"/ }));
    const into = Buffer.alloc(bytes.length);
    const endless = async () => {
      for (;;) assertPattern(await readAll(remote, into), bytes.length);
    };
    const [refused, bystander] = [assert.rejects(endless(), coded('NOT_EXPOSED')), readAll(other.remote)];
    await setImmediate();
    await exposure.close();
    bytes.fill(0xee);
    await refused;
    assert.ok(!into.includes(Buffer.alloc(16, 0xee)), 'bytes were read after the close');
    assertPattern(await bystander, MiB, 1);
    await assert.rejects(pair.near.open('bytes'), coded('NOT_EXPOSED'));
    await assert.rejects(exposure.publish(), coded('NOT_EXPOSED'));

    const again = await share(pair, bytes);
    await assert.rejects(readAll(remote), coded('NOT_EXPOSED'));
    assert.deepEqual(await readAll(again.remote), bytes);
    assertPattern(await readAll(other.remote), MiB, 1);
    assert.deepEqual([remote.oneSided, other.remote.oneSided], [false, onRdma(pair)]);
    await assertAlive(pair);
  });

  pairTest('nothing lands in the buffer of an aborted read, which can be refilled at once', async (pair) => {
    const { remote } = await share(pair, pattern(2 * MiB));
    const into = Buffer.alloc(64 * MiB);
    const ranges = overAndOver(into, 2 * MiB);
    for (const turns of [0, 1, 5]) {
      const controller = new AbortController();
      const read = remote.read(ranges, { signal: controller.signal });
      for (let turn = 0; turn < turns; turn++) await setImmediate();
      controller.abort(new Error('enough'));
      await assert.rejects(read, /enough/);
      into.fill(7);
      // Whatever was still on its way would land before this does.
      assertPattern(await readAll(remote), 2 * MiB);
      assert.ok(into.equals(Buffer.alloc(into.length, 7)));
    }
    await assert.rejects(pair.near.open('bytes', { signal: AbortSignal.abort() }), { name: 'AbortError' });
    assert.equal(remote.oneSided, onRdma(pair));
  });

  pairTest('exposures outlast a suspension of either end, with reads in flight', async (pair) => {
    const { remote } = await share(pair, pattern(2 * MiB));
    for (const context of [pair.nearContext, pair.farContext]) {
      const before = readAll(remote);
      await context.suspend();
      assert.equal(context.stats().pinnedBytes, 0);
      await until(() => pair.near.stats().state === 'suspended');
      const during = readAll(remote);
      await context.expose('meanwhile', pattern(9));
      assert.equal(context.stats().pinnedBytes, 0);
      await context.resume();
      for (const read of [before, during]) assertPattern(await read, 2 * MiB);
      assert.equal(remote.oneSided, onRdma(pair));
    }
    assertPattern(await readAll(await pair.near.open('meanwhile')), 9);
  });

  pairTest('resizable and detached buffers are handled at both ends', async (pair) => {
    const resizable = () => new ArrayBuffer(300 * KiB, { maxByteLength: MiB });
    const [owned, into] = [resizable(), resizable()];
    pattern(300 * KiB).copy(Buffer.from(owned));
    const { exposure, remote } = await share(pair, owned);
    assert.equal(remote.oneSided, false);
    assertPattern(await readAll(remote), 300 * KiB);
    owned.resize(KiB);
    await assert.rejects(exposure.publish(), coded('BUFFER_CHANGED'));
    await assert.rejects(readAll(remote), coded('BUFFER_CHANGED'));

    const fixed = (await share(pair, pattern(300 * KiB), 'fixed')).remote;
    assertPattern(Buffer.from(await readAll(fixed, into)), 300 * KiB);
    const detached = new ArrayBuffer(300 * KiB);
    const reads = [readAll(fixed, into), readAll(fixed, detached)];
    into.resize(0);
    structuredClone(detached, { transfer: [detached] });
    await Promise.all(reads.map((read) => assert.rejects(read, coded('BUFFER_CHANGED'))));
    await assertAlive(pair);
  });

  pairTest('reads end with their connection, and exposures with their context', async (pair) => {
    const { exposure, remote } = await share(pair, pattern(MiB));
    const read = remote.read(overAndOver(Buffer.alloc(64 * MiB), MiB));
    pair.near.destroy();
    await assert.rejects(read, coded('CLOSED'));
    await assert.rejects(readAll(remote), coded('CLOSED'));
    await assert.rejects(pair.near.open('bytes'), coded('CLOSED'));
    const late = assert.rejects(pair.farContext.expose('late', pattern(4 * MiB)), coded('CLOSED'));
    await pair.farContext[Symbol.asyncDispose]();
    await late;
    await assert.rejects(exposure.publish(), coded('NOT_EXPOSED'));
    assert.equal(pair.farContext.stats().pinnedBytes, 0);
  });

  pairTest('misuse of exposures and reads is named', async (pair) => {
    const { farContext, near } = pair;
    const { exposure, remote } = await share(pair, pattern(100));
    const into = Buffer.alloc(10);
    const controller = new AbortController();
    const aborted = farContext.expose('aborted', pattern(MiB), { signal: controller.signal });
    controller.abort();
    for (const [call, expected] of [
      [() => aborted, /AbortError/],
      [() => farContext.expose('bytes', into), /TypeError: "bytes" is exposed already/],
      [() => farContext.expose('', into), /TypeError: "name"/],
      [() => farContext.expose('text', 'text'), /TypeError: "bytes" must be/],
      [() => near.open('n'.repeat(1001)), /RangeError: "name" may have at most 1000/],
      [() => exposure.publish({ offset: 50, length: 51 }), /RangeError: "length" .* 0 to 50/],
      [() => exposure.publish({ offset: 1 }), /TypeError: "length"/],
      [() => remote.read({ offset: 0, into }), /TypeError: "ranges"/],
      [() => remote.read([undefined]), /TypeError: "range"/],
      [() => remote.read([{ offset: 91, into }]), /RangeError: .* 101, but "bytes" has 100 bytes/],
      [() => remote.read([{ offset: -1, into }]), /RangeError: "offset"/],
      [() => remote.read([{ offset: 0, buffer: into }]), /TypeError: "into" must be/],
    ])
      await assert.rejects(call, expected);
    await share(pair, into, 'aborted');
    await share(pair, into, '\u0001'.repeat(1000));
  });
}
