import assert from 'node:assert/strict';
import { test } from 'node:test';
import { WatchedBytes } from '../../dist/common/watched-bytes.js';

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
