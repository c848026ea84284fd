import { RdmaError, protocolError } from '../api/errors.js';
import { addon } from '../binding/addon.js';
import { GroupTag, type Links } from './links.js';

// Several slices are on their way round at once, so that neither the adapter nor a neighbour waits for this CPU.
const COPIED_SEGMENT = 2 ** 20;
const COPYING_PIPELINES = 8;
/** It is checked, reduced and checked again for its next step while it is still in the CPU's cache. */
const REDUCED_SEGMENT = 512 * 1024;
const REDUCING_PIPELINES = 4;
/** A multiple of every element's size. */
const ALIGNMENT = 64;

/** Some bytes of a buffer. Unlike a Uint8Array, it may be of any length, and it does not shrink with its buffer. */
export type ByteRange = Pick<ArrayBufferView, 'buffer' | 'byteOffset' | 'byteLength'>;

/** The bytes of `range`, or some of them. */
export function viewOf(
  { buffer, byteOffset, byteLength }: ByteRange,
  offset = 0,
  length = byteLength,
): Uint8Array {
  try {
    return new Uint8Array(buffer, byteOffset + offset, length);
  } catch (cause) {
    const message = 'The buffer was detached, or shrank. Leave it alone until the call has settled.';
    throw new RdmaError('ERR_RDMA_BUFFER_CHANGED', message, { cause });
  }
}

/** Undefined if the range ends before it. */
function segmentOf(range: ByteRange | undefined, index: number, size: number): Uint8Array | undefined {
  const length = Math.min(size, (range?.byteLength ?? 0) - index * size);
  return range && length > 0 ? viewOf(range, index * size, length) : undefined;
}

async function inPipelines(
  count: number,
  slices: number,
  pass: (slice: number, pipeline: number) => Promise<void>,
): Promise<void> {
  const run = async (_: unknown, pipeline: number) => {
    for (let slice = pipeline; slice < slices; slice += count) await pass(slice, pipeline);
  };
  await Promise.all(Array.from({ length: Math.min(slices, count) }, run));
}

/**
 * Collectives for large data. Each rank sends only to the next and receives only from the one before. The data is cut
 * into slices, each with one segment for every rank, and a slice goes round by itself, one segment a step.
 */
export class RankRing {
  readonly #links: Links;
  #scratch: Uint8Array | undefined;

  constructor(links: Links) {
    this.#links = links;
  }

  /** Fills every rank's `parts[rank]` from that rank's own. With only one part, that is a broadcast. */
  async allGather(parts: readonly (ByteRange | undefined)[]): Promise<void> {
    const longest = parts.reduce((most, part) => Math.max(most, part?.byteLength ?? 0), 0);
    await inPipelines(COPYING_PIPELINES, Math.ceil(longest / COPIED_SEGMENT), (slice, pipeline) =>
      this.#goRound(pipeline, (owner) => segmentOf(parts[owner], slice, COPIED_SEGMENT)),
    );
  }

  /** A segment goes round once to gather every rank's share, and again as the result. So one rank computes its bits. */
  async allReduce(array: ByteRange, type: number, reduction: number): Promise<void> {
    const { size } = this.#links;
    const slices = Math.ceil(array.byteLength / (size * REDUCED_SEGMENT));
    const length = ALIGNMENT * Math.ceil(array.byteLength / (slices * size * ALIGNMENT));
    const scratch = (this.#scratch ??= new Uint8Array(REDUCING_PIPELINES * REDUCED_SEGMENT));
    await inPipelines(REDUCING_PIPELINES, slices, async (slice, pipeline) => {
      const segment = (owner: number) => segmentOf(array, slice * size + (owner % size), length);
      const landing = scratch.subarray(pipeline * REDUCED_SEGMENT);
      await this.#goRound(pipeline, segment, { landing, type, reduction });
      await this.#goRound(pipeline, (owner) => segment(owner + 1));
    });
  }

  /** Sends its own segment, and then passes on each that arrives, but for the last. */
  async #goRound(
    pipeline: number,
    segment: (owner: number) => Uint8Array | undefined,
    reducing?: { landing: Uint8Array; type: number; reduction: number },
  ): Promise<void> {
    const links = this.#links;
    const { rank, size } = links;
    const [next, previous] = [links.to((rank + 1) % size), links.to((rank + size - 1) % size)];
    const tag = GroupTag.ring + pipeline;
    let outgoing = segment(rank);
    for (let step = 1; step < size; step++) {
      const incoming = segment((rank + size - step) % size);
      if (outgoing === undefined && incoming === undefined) continue;
      const into = incoming && (reducing?.landing.subarray(0, incoming.length) ?? incoming);
      const [message] = await Promise.all([
        into && previous.receive({ tag, into }),
        outgoing && next.send(outgoing, { tag }),
      ]);
      if (message?.data.length !== incoming?.length) throw protocolError('it sent a wrong number of bytes');
      if (reducing && incoming && into) addon().reduce(incoming, into, reducing.type, reducing.reduction);
      outgoing = incoming;
    }
  }
}
