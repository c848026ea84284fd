// What a peer can do with raw verbs and the keys that it was given.
import assert from 'node:assert/strict';
import { createContext } from 'pindown';
import { Device, ProtectionDomain } from 'pindown/verbs';
import { addon } from '../../dist/binding/addon.js';
import { OpenDevice } from '../../dist/transport/rdma/device/open-device.js';
import { Registrar } from '../../dist/memory/registrar.js';
import { transfer } from '../support/connected.js';
import { BLOCK, readAll, share, watchAnswers } from '../support/exposed.js';
import { pairTest } from '../support/memory.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { openEnd } from '../support/verbs.js';

const SIZE = 3 * BLOCK + 100;
const REFUSED = /^IBV_WC_(REM_ACCESS|REM_INV_REQ|RNR_RETRY_EXC)_ERR$/;

/** Every region that the library registers until the test ends, as `{ address, key }`. */
function watchRegions(t) {
  const regions = [];
  const { registerInBackground, register } = Registrar.prototype;
  const note = (bytes, region) => {
    regions.push({ address: addon().addressOf(bytes), key: region.remoteKey });
    return region;
  };
  t.mock.method(Registrar.prototype, 'register', function (bytes, ...rest) {
    return note(bytes, register.call(this, bytes, ...rest));
  });
  t.mock.method(Registrar.prototype, 'registerInBackground', async function (bytes) {
    return note(bytes, await registerInBackground.call(this, bytes));
  });
  return regions;
}

pairTest(
  'a hand-made peer can read only exposed bytes and their checksums, and write nothing',
  async (pair, t) => {
    const [answers, regions] = [watchAnswers(t), watchRegions(t)];
    const connects = t.mock.method(OpenDevice.prototype, 'connect');
    const whole = pattern(SIZE + 200);
    const bytes = whole.subarray(100, -100);
    const { exposure } = await share(pair, bytes);
    const { reader, answer } = answers.find(({ method }) => method === 'locate');
    const { gidIndex, remoteGid: gid, mtu } = connects.mock.calls.at(-1).arguments[1];
    const data = { address: BigInt(answer.keys.address), key: answer.keys.regionKeys[0] };
    const table = { address: BigInt(answer.keys.tableAddress), key: answer.keys.tableKey };
    const shifted = ({ address, key }, by) => ({ address: address + BigInt(by), key });

    const [stranger, device] = [createContext(), new Device()];
    try {
      await pair.farContext.pin(whole);
      const pinned = regions.at(-1);
      await stranger.expose('bytes', pattern(SIZE));
      const foreign = regions.at(-1);

      const domain = new ProtectionDomain(device);
      const landing = Buffer.alloc(SIZE + 1);
      const region = await domain.register(landing);
      /** A refusal ends a pair, so each request has a new one. */
      async function attempt(request, length) {
        const { pair: own, queue } = openEnd(domain, { gidIndex });
        const { number, sequence } = own.endpoint;
        const joined = await reader.ask('join', {
          epoch: answer.epoch,
          pair: { number, sequence, depth: 1 },
        });
        own.connect(
          { number: joined.pair.number, sequence: joined.pair.sequence, lid: 0, gid, mtu },
          { rnrRetry: 0, maxReads: 1 },
        );
        landing.fill(0);
        own.postSend({ ...request, segments: [{ region, length }] });
        const { status } = await queue.wait();
        own.close();
        return status;
      }
      const read = (remote, length) => attempt({ opcode: 'read', remote }, length);

      assert.equal(await read(data, SIZE), 'IBV_WC_SUCCESS');
      assert.deepEqual(landing.subarray(0, SIZE), bytes);
      assert.equal(await read(table, BLOCK), 'IBV_WC_SUCCESS');
      const { identity } = answers[0].answer.exposure;
      assert.equal(landing.readBigUInt64LE(12), addon().checksum(bytes, BLOCK, 2 * BLOCK, identity, BLOCK));
      assert.ok(landing.subarray(4 * 12).every((byte) => byte === 0));

      const aligned = shifted(data, 8 - (answer.keys.address % 8));
      const refusals = {
        'the byte before': () => read(shifted(data, -1), 1),
        'the byte after': () => read(shifted(data, SIZE), 1),
        'past the table': () => read(shifted(table, BLOCK), 1),
        'pinned memory': () => read(pinned, 1),
        "another context's exposure": () => read(foreign, 1),
        'a write to the bytes': () => attempt({ opcode: 'write', remote: data }, 8),
        'a write to the table': () => attempt({ opcode: 'write', remote: table }, 8),
        'an atomic': () => attempt({ opcode: 'fetchAndAdd', remote: aligned, add: 1n }, 8),
        'a send': () => attempt({ opcode: 'send' }, 8),
      };
      for (const [name, refusal] of Object.entries(refusals)) assert.match(await refusal(), REFUSED, name);
      assertPattern(whole, SIZE + 200);
      assert.deepEqual(await readAll(await pair.near.open('bytes')), bytes);
      await exposure.close();
      assert.match(await read(data, 1), REFUSED);
      assertPattern((await transfer(pair.near, pair.far, pattern(9))).data, 9);
      assert.equal(pair.far.stats().reconnects, 0);
    } finally {
      device.close();
      await stranger.close();
    }
  },
);
