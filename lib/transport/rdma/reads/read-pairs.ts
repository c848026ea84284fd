import { Access } from '../../../binding/addon.js';
import { ReadBuffers, readQueueEstimate } from '../../../memory/read-buffers.js';
import type { ExposedBytes } from '../../../protocol/reads/exposed-bytes.js';
import type { LaneListener, ReadLane, ReadPairs } from '../../../protocol/reads/read-pairs.js';
import { BLOCK_SIZE, type PairEnd, type RemoteKeys } from '../../../wire/exposures.js';
import { RdmaReadLane } from './read-lane.js';
import { ReadQueues, type LinkPlace } from './read-queues.js';

/**
 * The read pairs of one RDMA link. A refused read puts both ends of its pair in error, so reads keep off the link's
 * own queues. Whatever the device refuses here, reads go to the owner instead.
 */
export class RdmaReadPairs implements ReadPairs {
  readonly #place: LinkPlace;
  #lane: RdmaReadLane | undefined;
  /** The end that the peer reads through. */
  #admitted: ReadQueues | undefined;
  #closed = false;

  constructor(place: LinkPlace) {
    this.#place = place;
  }

  get pinnedBytes(): number {
    return (this.#lane?.pinnedBytes ?? 0) + (this.#admitted === undefined ? 0 : readQueueEstimate(1));
  }

  async keysOf(exposed: ExposedBytes): Promise<RemoteKeys | undefined> {
    return this.#closed ? undefined : this.#place.adapter.exposureDomain()?.memory.keysOf(exposed);
  }

  distrust(exposed: ExposedBytes, generation: number): void {
    this.#place.adapter.exposureDomain()?.memory.distrust(exposed, generation);
  }

  async admit(peer: PairEnd): Promise<PairEnd | undefined> {
    const { adapter } = this.#place;
    const { budget } = adapter.memory.registrar;
    this.#dismiss();
    const domain = this.#closed ? undefined : adapter.exposureDomain()?.domain;
    if (domain === undefined || !budget.charge(readQueueEstimate(1), 'reserved')) return undefined;
    let queues: ReadQueues | undefined;
    try {
      const reads = adapter.device.table.maxReadsServed;
      if (reads > 0) {
        queues = new ReadQueues(this.#place, { domain, sendDepth: 1, access: Access.remoteRead, reads });
        this.#admitted = queues;
        await queues.connect(peer);
      }
    } catch {
      if (this.#admitted === queues) this.#dismiss();
    }
    if (queues === undefined) budget.release(readQueueEstimate(1), 'reserved');
    return this.#admitted === queues ? queues?.end : undefined;
  }

  createLane(listener: LaneListener): ReadLane | undefined {
    const { adapter, path } = this.#place;
    this.#lane?.close();
    this.#lane = undefined;
    let buffers: ReadBuffers | undefined;
    try {
      const { maxReadsInitiated, maxWorkRequests, maxCompletions, maxPostedReads } = adapter.device.table;
      if (this.#closed || maxReadsInitiated === 0 || path.maxMessageSize < 2 * BLOCK_SIZE) return undefined;
      buffers = ReadBuffers.take(
        adapter.memory.registrar,
        Math.min(maxWorkRequests, maxCompletions, maxPostedReads),
      );
      this.#lane = buffers && new RdmaReadLane(this.#place, buffers, listener);
    } catch {
      buffers?.close();
    }
    return this.#lane;
  }

  close(): void {
    this.#closed = true;
    this.#lane?.close();
    this.#dismiss();
  }

  #dismiss(): void {
    if (this.#admitted === undefined) return;
    this.#admitted.close();
    this.#admitted = undefined;
    this.#place.adapter.memory.registrar.budget.release(readQueueEstimate(1), 'reserved');
  }
}
