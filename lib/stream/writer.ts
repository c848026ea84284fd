import { checkByteViews } from '../common/arguments.js';
import { codeOf } from '../errors.js';
import type { Session } from '../protocol/session.js';

/** An empty message with this tag ends one direction of a stream. */
export const END_TAG = 2 ** 32 - 1;
/** A stream's messages are no larger than this. */
export const SLICE_SIZE = 2 ** 20;
export const SLICES_IN_FLIGHT = 4;

/** Regroups buffers into gather lists of at most one slice each. */
function* slices(buffers: readonly Uint8Array[]): Generator<Uint8Array[]> {
  let [slice, room]: [Uint8Array[], number] = [[], SLICE_SIZE];
  for (const buffer of buffers) {
    for (let at = 0; at < buffer.length;) {
      const piece = buffer.subarray(at, at + room);
      slice.push(piece);
      at += piece.length;
      if ((room -= piece.length) > 0) continue;
      yield slice;
      [slice, room] = [[], SLICE_SIZE];
    }
  }
  if (slice.length > 0) yield slice;
}

export async function sendSlices(
  session: Session,
  buffers: Uint8Array[],
  wrote: (length: number) => void,
): Promise<void> {
  const inFlight: Promise<void>[] = [];
  try {
    for (const slice of slices(buffers.flatMap((buffer) => checkByteViews(buffer, 'chunk')))) {
      const sent = session.send(slice, 0).then(() => {
        for (const { length } of slice) wrote(length);
      });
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
    if (codeOf(error) !== 'ERR_RDMA_CLOSED') throw error;
  }
  await session.flush();
}
