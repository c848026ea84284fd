import { CompletionCell } from '../../../binding/addon.js';
import type { QueueListener } from '../../../binding/device-events.js';
import { Opcode, SendFlag, WorkList } from '../../../binding/work-list.js';
import { SEGMENT_SIZE } from '../../../memory/cache.js';
import { ChunkMemory, type RegisteredLease } from '../../../memory/chunk-memory.js';
import type { DeviceMemory } from '../../../memory/device-memory.js';
import type { ReadBuffers } from '../../../memory/read-buffers.js';
import type { LaneListener, ReadLane, SlotLayout } from '../../../protocol/reads/read-pairs.js';
import type { Lease, Placement } from '../../../protocol/link.js';
import type { Settings } from '../../../api/options.js';
import { BLOCK_SIZE, blockOf, type PairEnd } from '../../../wire/exposures.js';
import { poller, type Pollable } from '../device/poller.js';
import { ReadQueues, type LinkPlace } from './read-queues.js';

/** One at a time, so that the poller can give the event loop its turns between batches. */
const completion = new Float64Array(CompletionCell.cells);

/** The reading end of a read pair. It is in the ordinary protection domain, so the peer can do nothing through it. */
export class RdmaReadLane implements ReadLane, Pollable, QueueListener {
  readonly layout: SlotLayout;
  readonly scratch: Buffer;
  readonly largestRead: number;
  readonly end: PairEnd;
  readonly pollMode: Settings['poll'];
  idleSince = 0;
  idle = false;
  readonly #buffers: ReadBuffers;
  readonly #memory: DeviceMemory;
  readonly #chunkMemory: ChunkMemory;
  readonly #queues: ReadQueues;
  readonly #listener: LaneListener;
  readonly #work = new WorkList();
  #underWay = false;
  #closed = false;

  /** It takes over `buffers`, unless it throws because the device refuses its queues. */
  constructor(place: LinkPlace, buffers: ReadBuffers, listener: LaneListener) {
    const { adapter, path, settings } = place;
    const { slots, requests } = (this.layout = buffers.layout);
    this.scratch = buffers.scratch;
    this.largestRead = blockOf(Math.min(SEGMENT_SIZE, path.maxMessageSize)) * BLOCK_SIZE;
    this.pollMode = settings.poll;
    this.#buffers = buffers;
    this.#memory = adapter.memory;
    this.#chunkMemory = new ChunkMemory(adapter.memory, buffers.staging, true);
    this.#listener = listener;
    const reads = adapter.device.table.maxReadsInitiated;
    this.#queues = new ReadQueues(
      place,
      { domain: adapter.domain, sendDepth: slots * requests, access: 0, reads },
      this,
    );
    this.end = this.#queues.end;
  }

  get pinnedBytes(): number {
    return this.#closed ? 0 : this.#buffers.pinnedBytes;
  }

  /** Until a read's first batch has arrived there is nothing to verify, so a wake-up would be time lost. */
  get pipelined(): boolean {
    return this.#underWay && this.#chunkMemory.bytesOut > 2 * SEGMENT_SIZE;
  }

  connect(peer: PairEnd): Promise<void> {
    return this.#queues.connect(peer);
  }

  lease(bytes: Uint8Array, offset: number, length: number, placement: Placement): Lease | undefined {
    return this.#chunkMemory.lease(bytes, offset, length, placement);
  }

  forget(bytes: Uint8Array): void {
    this.#memory.cache.invalidate(bytes.buffer);
    this.#memory.pool.empty();
  }

  read(into: number | RegisteredLease, length: number, key: number, address: number, last: boolean): void {
    if (typeof into === 'number') {
      this.#add(this.#buffers.region.id, into, length, key, address, last);
      return;
    }
    // Some adapters let a read fill only one segment.
    let done = 0;
    for (const piece of into.pieces) {
      const part = Math.min(piece.length, length - done);
      if (part > 0)
        this.#add(piece.region.id, piece.offset, part, key, address + done, last && done + part === length);
      done += part;
    }
  }

  flush(): void {
    const work = this.#work;
    if (work.length === 0) return;
    try {
      this.#queues.pair.postSend(work.cells, work.take());
      poller.wake(this);
    } catch {
      process.nextTick(() => this.close());
    }
  }

  poll(): boolean {
    if (this.#closed) return false;
    let arrived = false;
    try {
      if (this.#queues.completions.poll(completion) === 0) return false;
      arrived = completion[CompletionCell.status] === 0;
    } catch {
      // The reads are tried again on another lane, or asked of the owner.
    }
    if (arrived) this.#listener.batchArrived();
    else this.close();
    this.#underWay = this.#chunkMemory.bytesOut > 0;
    return true;
  }

  arm(): void {
    try {
      if (!this.#closed) this.#queues.completions.arm();
    } catch {
      this.close();
    }
  }

  onCompletion(): void {
    poller.wake(this);
  }

  onFailure(): void {
    this.close();
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    poller.remove(this);
    this.#queues.close();
    this.#listener.laneClosed();
    this.#buffers.close();
  }

  #add(
    region: number,
    offset: number,
    length: number,
    key: number,
    address: number,
    signaled: boolean,
  ): void {
    this.#work.add(0, Opcode.read, signaled ? SendFlag.signaled : 0);
    this.#work.segment(region, offset, length);
    this.#work.remote(key, BigInt(address));
  }
}
