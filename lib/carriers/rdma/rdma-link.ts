import { messageOf } from '../../errors.js';
import { SEGMENT_SIZE } from '../../memory/cache.js';
import type { DeviceMemory } from '../../memory/device-memory.js';
import { ChunkMemory, type RegisteredLease } from '../../memory/chunk-memory.js';
import type { Block } from '../../memory/pool.js';
import type { ConnectionBuffers } from '../../memory/connection-buffers.js';
import type { Direction, Link, LinkListener, Placement } from '../../protocol/link.js';
import type { Settings } from '../../settings.js';
import { CompletionCell, type NativeQueuePair } from '../../binding/addon.js';
import { explainStatus } from '../../binding/status.js';
import { Opcode, SendFlag, WorkList } from '../../binding/work-list.js';
import type { Adapter, AdapterUser } from './adapter.js';
import type { ControlMessage } from '../../wire/messages.js';
import type { Path } from './paths.js';
import { poller, type Pollable } from './poller.js';
import { MAX_INLINE, Queues } from './queues.js';

// A request's id is its kind. A packet's also counts the packets sent up to it, which its completion frees.
const Work = { packetIn: 0, chunkIn: 1, chunkOut: 2, packetOut: 3 } as const;

const work = new WorkList();
const completions = new Float64Array(64 * CompletionCell.cells);

export interface VerbsLinkOwner {
  readonly listener: LinkListener;
  /** A packet as large as the MTU has crossed in each direction. */
  proved(): void;
  broken(reason: string): void;
}

/** Carries the protocol on two reliable queue pairs: one for packets and one for chunks. */
export class RdmaLink implements Link, Pollable, AdapterUser {
  readonly epoch: number;
  readonly slots: number;
  readonly chunkSize: number;
  readonly depth: number;
  readonly pollMode: Settings['poll'];
  packetSize = 0;
  peerSlots = 0;
  idleSince = 0;
  idlePolls = 0;
  probeDelivered = false;

  readonly #owner: VerbsLinkOwner;
  readonly #settings: Settings;
  readonly #path: Path;
  readonly #memory: DeviceMemory;
  readonly #reserve: ConnectionBuffers;
  readonly #queues: Queues;
  readonly #chunkMemory: Record<Direction, ChunkMemory>;
  #state: 'proving' | 'up' | 'down' = 'proving';
  #slotsPosted = 0;
  #packetsIn = 0;
  #packetsOut = 0;
  #packetsFreed = 0;

  constructor(
    owner: VerbsLinkOwner,
    epoch: number,
    settings: Settings,
    path: Path,
    adapter: Adapter,
    reserve: ConnectionBuffers,
  ) {
    const { geometry } = reserve;
    this.#owner = owner;
    this.epoch = epoch;
    this.#settings = settings;
    this.#path = path;
    this.#memory = adapter.memory;
    this.#reserve = reserve;
    this.slots = geometry.receiveSlots;
    this.depth = geometry.depth;
    this.chunkSize = Math.min(SEGMENT_SIZE, path.maxMessageSize);
    this.pollMode = settings.poll;
    this.#chunkMemory = {
      send: new ChunkMemory(adapter.memory, reserve.staging('send'), false),
      receive: new ChunkMemory(adapter.memory, reserve.staging('receive'), true),
    };
    this.#queues = new Queues(adapter, this, geometry, path);
    this.reuseSlots(this.slots);
    poller.wake(this);
  }

  get description(): ControlMessage<'queues'> {
    const { control, bulk, sequence } = this.#queues;
    const { epoch, slots } = this;
    const { slotSize } = this.#reserve.geometry;
    return { type: 'queues', epoch, control: control.number, bulk: bulk.number, sequence, slots, slotSize };
  }

  get pipelined(): boolean {
    return this.#chunkMemory.send.bytesOut + this.#chunkMemory.receive.bytesOut > this.chunkSize;
  }

  connect(peer: ControlMessage<'queues'>): void {
    this.peerSlots = peer.slots;
    this.packetSize = Math.min(peer.slotSize, this.#reserve.geometry.slotSize);
    this.#queues.connect(peer, this.#settings);
  }

  /** A path can pass small packets and drop large ones, which would otherwise show only as a hang. */
  probe(): void {
    this.#postPacket(this.#path.mtu, SendFlag.signaled);
  }

  nextPacket(): Buffer | undefined {
    const free = this.#packetsOut - this.#packetsFreed < this.#reserve.geometry.sendSlots;
    return free ? this.#reserve.sendSlot(this.#packetsOut).bytes : undefined;
  }

  sendPacket(length: number): void {
    // One completion frees half the slots.
    const signaled = (this.#packetsOut + 1) % (this.#reserve.geometry.sendSlots / 2) === 0;
    this.#postPacket(
      length,
      (signaled ? SendFlag.signaled : 0) | (length <= MAX_INLINE ? SendFlag.inline : 0),
    );
  }

  reuseSlots(count: number): void {
    for (let left = count; left > 0; left--) {
      const slot = this.#reserve.receiveSlot(this.#slotsPosted++);
      work.add(Work.packetIn);
      addBlock(slot, slot.bytes.length);
    }
    this.#post(this.#queues.control, 'receive');
  }

  lease(direction: Direction, bytes: Uint8Array, offset: number, length: number, placement: Placement) {
    return this.#chunkMemory[direction].lease(bytes, offset, length, placement);
  }

  forget(bytes: Uint8Array): void {
    this.#memory.cache.invalidate(bytes.buffer);
    this.#memory.pool.empty();
  }

  sendChunk(lease: RegisteredLease | undefined): void {
    work.add(Work.chunkOut, Opcode.send, SendFlag.signaled);
    for (const { region, offset, length } of lease?.pieces ?? []) work.segment(region.id, offset, length);
    this.#post(this.#queues.bulk, 'send');
  }

  receiveChunk(lease: RegisteredLease): void {
    work.add(Work.chunkIn);
    for (const { region, offset, length } of lease.pieces) work.segment(region.id, offset, length);
    this.#post(this.#queues.bulk, 'receive');
  }

  poll(): boolean {
    const count = this.#takeCompletions();
    if (count === 0) return false;
    for (let at = 0; at < count * CompletionCell.cells && !this.#down; at += CompletionCell.cells) {
      const status = completions[at + CompletionCell.status] ?? 0;
      // Truncating gives V8 a small integer, where a boxed double would slow everything that is computed from it.
      const length = Math.trunc(completions[at + CompletionCell.length] ?? 0);
      if (status === 0) this.#completed(Math.trunc(completions[at + CompletionCell.id] ?? 0), length);
      else this.break(explainStatus(status));
    }
    if (this.#state === 'up') this.#owner.listener.batchEnded();
    return true;
  }

  arm(): void {
    try {
      if (!this.#down) this.#queues.completions.arm();
    } catch (error) {
      this.break(messageOf(error));
    }
  }

  woken(): void {
    poller.wake(this);
  }

  ownsQueuePair(number: number): boolean {
    return number === this.#queues.control.number || number === this.#queues.bulk.number;
  }

  break(reason: string): void {
    if (this.#down) return;
    this.#state = 'down';
    process.nextTick(() => {
      this.#owner.broken(reason);
    });
  }

  close(): void {
    this.#state = 'down';
    poller.remove(this);
    this.#queues.close();
  }

  get #down(): boolean {
    return this.#state === 'down';
  }

  #takeCompletions(): number {
    try {
      return this.#down ? 0 : this.#queues.completions.poll(completions);
    } catch (error) {
      this.break(messageOf(error));
      return 0;
    }
  }

  #completed(id: number, length: number): void {
    const { listener } = this.#owner;
    if (id === Work.chunkIn) {
      listener.chunkArrived(length);
    } else if (id === Work.chunkOut) {
      listener.chunkSent();
    } else if (id !== Work.packetIn) {
      this.#packetsFreed = id - Work.packetOut;
      this.#checkProof(true);
    } else if (this.#packetsIn++ === 0) {
      this.reuseSlots(1);
      this.#checkProof(false);
    } else {
      // The peer sends more than its probe only once it has ours.
      this.#checkProof(true);
      if (!this.#down) listener.packetArrived(this.#reserve.receiveSlot(this.#packetsIn - 1).bytes, length);
    }
  }

  #checkProof(probeDelivered: boolean): void {
    if (this.#state !== 'proving') return;
    this.probeDelivered ||= probeDelivered;
    if (!this.probeDelivered || this.#packetsIn === 0) return;
    this.#state = 'up';
    this.#owner.proved();
  }

  #postPacket(length: number, flags: number): void {
    const slot = this.#reserve.sendSlot(this.#packetsOut++);
    work.add(Work.packetOut + this.#packetsOut, Opcode.send, flags);
    addBlock(slot, length);
    this.#post(this.#queues.control, 'send');
  }

  #post(queuePair: NativeQueuePair, direction: Direction): void {
    const length = work.take();
    if (this.#down) return;
    try {
      if (direction === 'send') queuePair.postSend(work.cells, length);
      else queuePair.postReceive(work.cells, length);
    } catch (error) {
      this.break(messageOf(error));
    }
  }
}

function addBlock({ region, offset }: Block, length: number): void {
  work.segment(region.id, offset, length);
}
