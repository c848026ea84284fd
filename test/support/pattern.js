// Test data that depends on offset and round, made and checked with bulk copies so that it is fast under emulation.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';

// Each stripe repeats its own random tile. The tile's length is a prime above the number of
// 512-byte blocks in a stripe, so no two blocks start at the same place in it.
const stripeSize = 2 ** 20;
const tileSize = 4093;
let scratch;

function* stripesOf(bytes) {
  const { buffer, byteOffset } = ArrayBuffer.isView(bytes) ? bytes : { buffer: bytes, byteOffset: 0 };
  for (let offset = 0; offset < bytes.byteLength; offset += stripeSize) {
    yield [offset, Buffer.from(buffer, byteOffset + offset, Math.min(stripeSize, bytes.byteLength - offset))];
  }
}

function fillStripe(stripe, offset, round) {
  const outputLength = Math.min(tileSize, stripe.length);
  return stripe.fill(createHash('shake128', { outputLength }).update(`${round} ${offset}`).digest());
}

/** Overwrites any view or buffer with the pattern, and returns it. */
export function fillPattern(bytes, round = 0) {
  for (const [offset, stripe] of stripesOf(bytes)) fillStripe(stripe, offset, round);
  return bytes;
}

/** A Buffer with an allocation of its own. */
export function pattern(size, round = 0) {
  return fillPattern(Buffer.allocUnsafeSlow(size), round);
}

/** The first offset at which `bytes` is not the pattern, or -1. */
export function firstDifference(bytes, round = 0) {
  scratch ??= Buffer.allocUnsafeSlow(stripeSize);
  for (const [offset, stripe] of stripesOf(bytes)) {
    const expected = fillStripe(scratch.subarray(0, stripe.length), offset, round);
    if (!stripe.equals(expected)) return offset + stripe.findIndex((byte, index) => byte !== expected[index]);
  }
  return -1;
}

/** Asserts that `bytes` equals `pattern(size, round)`. */
export function assertPattern(bytes, size, round = 0) {
  assert.equal(bytes.byteLength, size, `expected ${size} bytes of round ${round}, found ${bytes.byteLength}`);
  const offset = firstDifference(bytes, round);
  assert.equal(offset, -1, `${size} bytes of round ${round} first differ at offset ${offset}`);
}
