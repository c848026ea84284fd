import { checkByteViews } from '../common/arguments.js';
import { codeOf } from '../api/errors.js';
import { sizeOf } from '../protocol/rpc/replies.js';
import type { Session } from '../protocol/session.js';

/** An empty message with this tag ends one direction of a stream. */
export const END_TAG = 2 ** 32 - 1;
/** A stream's messages are no larger than this. */
export const SLICE_SIZE = 2 ** 20;
/** How many messages each direction of a stream moves at once. */
export const SLICES_IN_FLIGHT = 4;
/** Up to this size, joining a batch of writes is cheaper than a gathered send. */
const MAX_JOINED = 8192;

/** Regroups buffers into gather lists of at most one slice each. */
function* slices(buffers: readonly Uint8Array[]): Generator<Uint8Array[]> {
  let [slice, room]: [Uint8Array[], number] = [[], SLICE_SIZE];
  for (const buffer of buffers) {
    for (let at = 0; at < buffer.length;) {
      const piece = at === 0 && buffer.length <= room ? buffer : buffer.subarray(at, at + room);
      slice.push(piece);
      at += piece.length;
      if ((room -= piece.length) > 0) continue;
      yield slice;
      [slice, room] = [[], SLICE_SIZE];
    }
  }
  if (slice.length > 0) yield slice;
}

/** Sends a few bytes at once, if nothing is in their way. Returns how many it sent: all, or 0. */
export function trySend(session: Session, buffers: readonly Uint8Array[]): number {
  const size = sizeOf(buffers);
  const [only] = buffers;
  if (only === undefined || size === 0 || size > (buffers.length === 1 ? SLICE_SIZE : MAX_JOINED)) return 0;
  // An empty buffer may have been detached, which the slower way reports.
  if (buffers.some(({ length }) => length === 0)) return 0;
  return session.trySend(buffers.length === 1 ? only : Buffer.concat(buffers), 0) ? size : 0;
}

/** Sends the buffers in order, and resolves when they may be reused. `wrote` counts the bytes as they go. */
export async function sendSlices(
  session: Session,
  buffers: Uint8Array[],
  wrote: (length: number) => void,
): Promise<void> {
  const inFlight: Promise<void>[] = [];
  try {
    for (const slice of slices(buffers.flatMap((buffer) => checkByteViews(buffer, 'chunk')))) {
      const size = sizeOf(slice);
      const sent = session.send(slice, 0).then(() => wrote(size));
      sent.catch(() => undefined);
      if (inFlight.push(sent) === SLICES_IN_FLIGHT) await inFlight.shift();
    }
    await Promise.all(inFlight);
  } finally {
    // The writer gets its buffers back only when no slice is using them.
    await Promise.allSettled(inFlight);
  }
}

/** Resolves when the peer has verified the whole stream. */
export async function sendEnd(session: Session): Promise<void> {
  try {
    await session.sendEndMarker(END_TAG);
  } catch (error) {
    // A peer that has closed needs no end, and the flush still says whether it had the data.
    if (!isRefusal(error)) throw error;
  }
  await session.flush();
}

/** Whether a write failed because one end had closed the connection. */
export function isRefusal(error: unknown): boolean {
  return codeOf(error) === 'ERR_RDMA_CLOSED' || codeOf(error) === 'ERR_RDMA_CANCELLED';
}
