import { RdmaError, protocolError } from '../api/errors.js';
import { ELEMENT_TYPES, REDUCTIONS } from '../binding/reduction.js';
import { onAbort } from '../common/abort.js';
import { COLLECTIVES, Doubling, MIN_RING_SIZE, type Signature, describeCall } from './doubling.js';
import type { Links } from './links.js';
import { faultOf } from './messages.js';
import { RankRing, type ByteRange, viewOf } from './ring.js';

const BYTES = ELEMENT_TYPES.indexOf(Uint8Array);
const DOUBLES = ELEMENT_TYPES.indexOf(Float64Array);
const SUM = REDUCTIONS.indexOf('sum');

/** Runs a rank's collectives, one at a time and in the order called. */
export class Collectives {
  /** Calls that have not settled. */
  pending = 0;
  /** Whether a call has told the application of the group's failure. */
  failureReported = false;
  readonly #links: Links;
  readonly #doubling: Doubling;
  readonly #ring: RankRing;
  readonly #maxMessageSize: number;
  #calls = 0;
  #last: Promise<unknown> | undefined;

  constructor(links: Links, maxMessageSize: number) {
    this.#links = links;
    this.#doubling = new Doubling(links);
    this.#ring = new RankRing(links);
    this.#maxMessageSize = maxMessageSize;
  }

  /** Counts a call that was refused, so that the next one cannot be taken for it by ranks whose own was not. */
  skip(): void {
    this.#calls++;
  }

  barrier(name: 'barrier' | 'close', signal: AbortSignal | undefined): Promise<void> {
    const signature = this.#sign(name);
    return this.#queue(signature, signal, () => this.#doubling.run(signature));
  }

  broadcast(bytes: ByteRange, root: number, signal: AbortSignal | undefined): Promise<void> {
    const signature = this.#sign('broadcast', bytes.byteLength, root);
    return this.#queue(signature, signal, async () => {
      if (bytes.byteLength < MIN_RING_SIZE) {
        return this.#doubling.run(signature, viewOf(bytes), this.#links.rank === root ? 'gives' : 'takes');
      }
      await this.#doubling.run(signature);
      await this.#ring.allGather(
        Array.from({ length: root + 1 }, (_, rank) => (rank === root ? bytes : undefined)),
      );
    });
  }

  allReduce(
    array: ByteRange,
    type: number,
    reduction: number,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    const signature = this.#sign('allReduce', array.byteLength, type, reduction);
    return this.#queue(signature, signal, async () => {
      if (array.byteLength < MIN_RING_SIZE)
        return this.#doubling.run(signature, viewOf(array), 'both', type, reduction);
      await this.#doubling.run(signature);
      if (this.#links.size > 1) await this.#ring.allReduce(array, type, reduction);
    });
  }

  /** Ranks gather by summing arrays in which each fills only its own place: first the sizes, then small parts. */
  allGather(bytes: ByteRange, signal: AbortSignal | undefined): Promise<Buffer[]> {
    const signature = this.#sign('allGather');
    const { rank, size } = this.#links;
    return this.#queue(signature, signal, async () => {
      const sizes = new Float64Array(size).fill(bytes.byteLength, rank, rank + 1);
      await this.#doubling.run(signature, viewOf(sizes), 'both', DOUBLES, SUM);
      const parts = Array.from(sizes, (length, owner) => this.#allocate(length, owner));
      parts[rank]?.set(viewOf(bytes));
      if (sizes.reduce((sum, length) => sum + length) >= MIN_RING_SIZE) await this.#ring.allGather(parts);
      else await this.#gatherSmall(signature, parts);
      return parts;
    });
  }

  async #gatherSmall(signature: Signature, parts: Buffer[]): Promise<void> {
    const joined = Buffer.concat(parts);
    await this.#doubling.run(signature, joined, 'both', BYTES, SUM);
    parts.reduce((offset, part) => offset + joined.copy(part, 0, offset), 0);
  }

  #allocate(length: number, owner: number): Buffer {
    if (!Number.isSafeInteger(length) || length < 0) throw protocolError('it gave a size that is none');
    if (length <= this.#maxMessageSize) return Buffer.alloc(length);
    throw new RdmaError(
      'ERR_RDMA_TOO_LARGE',
      `The ${length} bytes of ${this.#links.nameOf(owner)} are more than maxMessageSize, ${this.#maxMessageSize}. Raise that on every rank.`,
    );
  }

  #sign(name: (typeof COLLECTIVES)[number], bytes = 0, rootOrType = 0, reduction = 0): Signature {
    return [++this.#calls, COLLECTIVES.indexOf(name), bytes, rootOrType, reduction];
  }

  #queue<Result>(
    signature: Signature,
    signal: AbortSignal | undefined,
    work: () => Promise<Result>,
  ): Promise<Result> {
    return (this.#last = this.#run(this.pending++ > 0 ? this.#last : undefined, signature, signal, work));
  }

  /** A call that one rank gives up cannot finish on any, so that ends the group. */
  async #run<Result>(
    earlier: Promise<unknown> | undefined,
    signature: Signature,
    signal: AbortSignal | undefined,
    work: () => Promise<Result>,
  ): Promise<Result> {
    const links = this.#links;
    const abort = (reason: unknown) => {
      const { clause } = faultOf(`${links.nameOf(links.rank)} aborted ${describeCall(signature)}`, reason);
      links.fail({ code: 'ERR_RDMA_CANCELLED', clause });
    };
    if (signal?.aborted === true) abort(signal.reason);
    const stop = onAbort(signal, abort);
    try {
      if (earlier !== undefined) await Promise.allSettled([earlier]);
      if (links.failure !== undefined) throw links.failure;
      return await work();
    } catch (error) {
      const failure = await links.explain(describeCall(signature), error);
      this.failureReported = true;
      signal?.throwIfAborted();
      throw failure;
    } finally {
      stop();
      this.pending--;
    }
  }
}
