// One-sided reads on adapters with other habits than soft-RoCE's.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { connectionCases } from '../connection/cases.js';
import { readFaultCases } from '../connection/read-faults.js';
import { readCases } from '../connection/reads.js';
import { MiB, withPair } from '../support/connected.js';
import { readAll, share } from '../support/exposed.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { addHost } from './fabric.js';
import { leakFreeOn } from './leaks.js';
import { connectX, erdma, gpuServer } from './profiles.js';

readFaultCases(leakFreeOn(addHost(connectX())));
connectionCases('rdma', leakFreeOn(addHost(erdma())), [readCases]);

test('an exposure follows its connection to another device, and is never open to writes', async (t) => {
  const host = addHost(gpuServer());
  host.enter(t);
  await withPair({}, async (pair) => {
    const { remote } = await share(pair, pattern(8 * MiB));
    const first = pair.far.info.device;
    const rights = new Set(
      host
        .device(first)
        .observe()
        .regions.flatMap(({ access }) => access),
    );
    assert.deepEqual(
      [...rights].filter((right) => right.startsWith('remote')),
      ['remoteRead'],
    );
    const read = readAll(remote);
    host.device(first).cut();
    assertPattern(await read, 8 * MiB);
    assertPattern(await readAll(remote), 8 * MiB);
    assert.notEqual(pair.far.info.device, first);
    assert.equal(remote.oneSided, true);
  });
});

test('a read that the network never answers can be aborted', async (t) => {
  const host = addHost(connectX());
  host.enter(t);
  await withPair({}, async (pair) => {
    const { remote } = await share(pair, pattern(MiB));
    const device = host.device(pair.far.info.device);
    const into = Buffer.alloc(MiB);
    device.cut();
    const read = remote.read([{ offset: 0, into }], { signal: AbortSignal.timeout(10) });
    await assert.rejects(read, { name: 'TimeoutError' });
    assert.equal(pair.near.stats().reconnects, 0, 'it must not have waited for the adapter to give up');
    device.restore();
    assertPattern(await readAll(remote), MiB);
    assert.ok(into.equals(Buffer.alloc(MiB)));
  });
});
