import type { TransferRecord } from '../protocol/records.js';

/** The smallest hole, which is a block of most file systems. */
const ZERO_BLOCK = Buffer.alloc(4096);

/** Splits a piece into its runs of data and of zeros. */
export function* splitAtHoles(piece: Buffer): Generator<Buffer | TransferRecord<'hole'>> {
  const { length } = ZERO_BLOCK;
  const isZero = (at: number) =>
    at + length <= piece.length && ZERO_BLOCK.compare(piece, at, at + length) === 0;
  for (let start = 0, end = 0; start < piece.length; start = end) {
    const isHole = isZero(start);
    do end = Math.min(end + length, piece.length);
    while (end < piece.length && isZero(end) === isHole);
    yield isHole ? { kind: 'hole', length: end - start } : piece.subarray(start, end);
  }
}
