import assert from 'node:assert/strict';
import { test } from 'node:test';
import { WatchedBytes } from '../../dist/common/watched-bytes.js';
import { coded, withPair } from '../support/connected.js';

test('a detachment is seen by code that has been optimized for resizable buffers', () => {
  const resizable = new Uint8Array(new ArrayBuffer(100, { maxByteLength: 200 }), 0, 100);
  const others = [Buffer.alloc(100), new Uint8Array(100), resizable].map(
    (bytes) => new WatchedBytes(bytes, 0),
  );
  const isIntact = (watched) => watched.intact;
  for (let round = 0; round < 3; round++) {
    for (let at = 0; at < 2e6; at++) assert.ok(isIntact(others[at % others.length]));
    const watched = new WatchedBytes(new Uint8Array(100), 0);
    structuredClone(watched.bytes.buffer, { transfer: [watched.bytes.buffer] });
    assert.equal(isIntact(watched), false);
  }
});

test('so is the detachment of the buffer of a small message, at either end', () =>
  withPair({ transport: 'tcp' }, async ({ near, far }) => {
    const kinds = [
      () => Buffer.alloc(100),
      () => new Uint8Array(100),
      () => new Uint8Array(new ArrayBuffer(100, { maxByteLength: 200 }), 0, 100),
    ];
    const [views, targets] = [3, 300].map((length) => Array.from({ length }, (_, at) => kinds[at % 3]()));
    const detach = (view) => (structuredClone(view.buffer, { transfer: [view.buffer] }), view);
    for (let round = 0; round < 3; round++) {
      for (let batch = 0; batch < 200; batch++) {
        const receives = targets.map((into) => far.receive({ into }));
        await Promise.all([...receives, ...receives.map((_, at) => near.send(views[at % 3]))]);
      }
      const into = new Uint8Array(100);
      const refused = assert.rejects(far.receive({ into }), coded('BUFFER_CHANGED'));
      await assert.rejects(near.send(detach(into)), TypeError);
      await Promise.all([near.send(views[0]), refused]);
      await assert.rejects(far.receive({ into }), TypeError);
      assert.ok(far.discard());
    }
  }));
