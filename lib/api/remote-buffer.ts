import {
  checkByteViews,
  checkInteger,
  checkObject,
  checkOptions,
  checkSignal,
  wrongType,
} from '../common/arguments.js';
import { Claim } from '../common/claims.js';
import { WatchedBytes } from '../common/watched-bytes.js';
import type { OpenedExposure } from '../protocol/reads/opened.js';
import { ReadPiece } from '../protocol/reads/piece.js';
import type { RemoteBuffer } from './types.js';

/** The public face of an opened exposure: checks arguments, and nothing else stands between the two. */
export class CheckedRemoteBuffer implements RemoteBuffer {
  readonly size: number;
  readonly #opened: OpenedExposure;

  constructor(opened: OpenedExposure) {
    this.size = opened.size;
    this.#opened = opened;
  }

  get oneSided(): boolean {
    return this.#opened.oneSided;
  }

  async read(ranges: unknown, options?: unknown): Promise<void> {
    if (!Array.isArray(ranges)) throw wrongType('ranges', 'an array of { offset, into }', ranges);
    const { size, name } = this.#opened;
    const pieces: ReadPiece[] = [];
    for (const range of ranges as unknown[]) {
      const { offset, into } = checkObject(range, 'range');
      let at = checkInteger(offset, 'offset', 0, size);
      for (const view of into instanceof Uint8Array && into.length > 0
        ? [into]
        : checkByteViews(into, 'into')) {
        const { length } = view;
        if (length > size - at)
          throw new RangeError(`A range ends at offset ${at + length}, but "${name}" has ${size} bytes.`);
        if (length > 0) pieces.push(new ReadPiece(new WatchedBytes(view, 0), 0, at, length));
        at += length;
      }
    }
    const signal = checkSignal(checkOptions(options, ['signal']).signal);
    const claim = Claim.take(pieces.map(({ target }) => target.bytes));
    try {
      await this.#opened.read(pieces, signal);
    } finally {
      claim?.release();
    }
  }
}
