import { Buffer } from 'node:buffer';
import { RdmaError } from '../errors.js';
import type { Arrival } from './arrival.js';
import type { Receive } from './operations.js';
import { WatchedBytes, bufferChanged } from '../common/watched-bytes.js';

function tooLarge({ size, tag }: Arrival, obstacle: string, cause?: unknown): RdmaError {
  return new RdmaError(
    'ERR_RDMA_TOO_LARGE',
    `The message with tag ${tag} has ${size} bytes, ${obstacle}. It is still queued: ` +
      'receive it with a large enough "into", or discard() it.',
    { size, tag, cause },
  );
}

/** Throws if the receive cannot take the message. */
export function checkFit(message: Arrival, { into, limit }: Receive): void {
  if (into === undefined) {
    if (message.size > limit) throw tooLarge(message, `and maxMessageSize is ${limit}`);
  } else if (!into.intact) {
    throw bufferChanged('into', message);
  } else if (message.size > into.length) {
    throw tooLarge(message, `and "into" holds ${into.length}`);
  }
}

/** The memory that a message will be received into. Throws if there is none. */
export function destinationFor(message: Arrival, { into }: Receive): WatchedBytes {
  if (into !== undefined) return into;
  try {
    return new WatchedBytes(Buffer.allocUnsafeSlow(message.size));
  } catch (cause) {
    throw tooLarge(message, 'which could not be allocated', cause);
  }
}

/** Buffer's own `subarray` takes any byte view, at a fraction of the cost of `Buffer.from`. */
export function asBuffer(bytes: Uint8Array, length: number): Buffer {
  return (Buffer.prototype as Buffer).subarray.call(bytes, 0, length);
}
