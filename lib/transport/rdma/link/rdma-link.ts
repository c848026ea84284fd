import { CompletionCell, addon } from '../../../binding/addon.js';
import { explainStatus } from '../../../binding/status.js';
import { Deferred } from '../../../common/deferred.js';
import { messageOf } from '../../../api/errors.js';
import { SEGMENT_SIZE } from '../../../memory/cache.js';
import { ChunkMemory } from '../../../memory/chunk-memory.js';
import type { ConnectionBuffers } from '../../../memory/connection-buffers.js';
import type { Direction, LeaseSource, LinkListener } from '../../../protocol/link.js';
import type { Settings } from '../../../api/options.js';
import type { ControlMessage } from '../../../wire/messages.js';
import type { ProvedLink } from '../../transport.js';
import type { Adapter } from '../device/adapter.js';
import { RdmaChunkLane, RdmaPacketLane, WorkId } from './lanes.js';
import type { PortUser } from '../device/open-device.js';
import type { Path } from '../path/paths.js';
import { poller, type Pollable } from '../device/poller.js';
import { Queues } from './queues.js';
import { RdmaReadPairs } from '../reads/read-pairs.js';

const completions = new Float64Array(64 * CompletionCell.cells);

/** What a link is built on. */
export interface LinkParts {
  readonly epoch: number;
  readonly settings: Settings;
  readonly path: Path;
  readonly adapter: Adapter;
  readonly buffers: ConnectionBuffers;
  /** Called on a tick of its own when the link has failed. */
  readonly broken: (reason: string) => void;
}

/** Two reliable queue pairs, one for each lane. It turns their completions into calls to its listener. */
export class RdmaLink implements ProvedLink, Pollable, PortUser {
  readonly epoch: number;
  readonly info: ProvedLink['info'];
  readonly packets: RdmaPacketLane;
  readonly chunks: RdmaChunkLane;
  readonly memory: LeaseSource;
  readonly reads: RdmaReadPairs;
  readonly movable: boolean;
  readonly pollMode: Settings['poll'];
  idleSince = 0;
  idle = false;
  /** Whether this end's probe has been sent, and the peer is not yet known to have it. */
  probing = false;

  readonly #parts: LinkParts;
  readonly #queues: Queues;
  readonly #chunkMemory: Record<Direction, ChunkMemory>;
  readonly #proved = new Deferred<void>();
  /** The lengths of packets that came before `start`. */
  readonly #early: number[] = [];
  #listener: LinkListener | undefined;
  #state: 'proving' | 'up' | 'down' = 'proving';
  #packetsIn = 0;
  #woken = false;

  constructor(parts: LinkParts) {
    const { epoch, settings, path, adapter, buffers } = parts;
    const { memory } = adapter;
    this.#parts = parts;
    this.epoch = epoch;
    this.info = { transport: 'rdma', device: path.local.port.device, mtu: path.mtu };
    this.movable = path.movable;
    this.pollMode = settings.poll;
    const chunkMemory = (this.#chunkMemory = {
      send: new ChunkMemory(memory, buffers.staging('send'), false),
      receive: new ChunkMemory(memory, buffers.staging('receive'), true),
    });
    this.memory = {
      lease: (direction, bytes, offset, length, placement) =>
        chunkMemory[direction].lease(bytes, offset, length, placement),
      forget(bytes) {
        memory.cache.invalidate(bytes.buffer);
        memory.pool.empty();
      },
    };
    this.reads = new RdmaReadPairs(parts);
    this.#queues = new Queues(adapter, this, buffers.geometry, path);
    this.packets = new RdmaPacketLane(
      addon().packetCalls(this.#queues.packets, epoch),
      buffers,
      this.#post.bind(this, 'packets'),
      (error) => this.onFailure(messageOf(error)),
    );
    const chunkSize = Math.min(SEGMENT_SIZE, path.maxMessageSize);
    this.chunks = new RdmaChunkLane(chunkSize, buffers.geometry.depth, this.#post.bind(this, 'chunks'));
    this.packets.reuseSlots(this.packets.slots);
    poller.wake(this);
  }

  get description(): ControlMessage<'queues'> {
    const { packets, chunks, sequence } = this.#queues;
    const { receiveSlots: slots, slotSize } = this.#parts.buffers.geometry;
    const { epoch } = this;
    return {
      type: 'queues',
      epoch,
      packets: packets.number,
      chunks: chunks.number,
      sequence,
      slots,
      slotSize,
    };
  }

  get pinnedBytes(): number {
    const { cost, borrowed } = this.#parts.buffers;
    return cost + borrowed + this.reads.pinnedBytes;
  }

  get pipelined(): boolean {
    return this.#chunkMemory.send.bytesOut + this.#chunkMemory.receive.bytesOut > this.chunks.chunkSize;
  }

  connect(peer: ControlMessage<'queues'>): Promise<void> {
    this.packets.peerSlots = peer.slots;
    this.packets.packetSize = Math.min(peer.slotSize, this.#parts.buffers.geometry.slotSize);
    return this.#queues.connect(peer, this.#parts.settings);
  }

  /**
   * Resolves when a packet as large as the MTU has crossed in each direction. A path can pass small packets
   * and drop large ones, which would otherwise show only as a hang.
   */
  probe(): Promise<void> {
    this.probing = true;
    this.packets.probe(this.#parts.path.mtu);
    return this.#proved.promise;
  }

  start(listener: LinkListener): void {
    this.#listener = listener;
    for (const [index, length] of this.#early.splice(0).entries()) {
      if (!this.#down) listener.packetArrived(this.packets.arrived(index + 1), length);
    }
    if (!this.#down) listener.batchEnded();
  }

  poll(tries = 1): boolean {
    const count = this.#takeCompletions(this.#woken ? 1 : tries);
    if (count === 0 && !this.#woken) return false;
    this.#woken = false;
    for (let index = 0; index < count && !this.#down; index++) this.#handle(index * CompletionCell.cells);
    if (!this.#down) this.#listener?.batchEnded();
    return true;
  }

  wake(): void {
    this.#woken = true;
    if (!this.#down) poller.wake(this);
  }

  drain(): void {
    while (this.poll());
  }

  arm(): void {
    try {
      if (!this.#down) this.#queues.completions.arm();
    } catch (error) {
      this.onFailure(messageOf(error));
    }
  }

  onCompletion(): void {
    poller.wake(this);
  }

  /** Leads to the closing of the link's queues within this turn of the event loop. */
  onFailure(reason: string): void {
    if (this.#down) return;
    this.#state = 'down';
    process.nextTick(this.#parts.broken, reason);
  }

  close(): void {
    this.#state = 'down';
    poller.remove(this);
    this.#queues.close();
    this.reads.close();
  }

  get #down(): boolean {
    return this.#state === 'down';
  }

  #takeCompletions(tries: number): number {
    try {
      return this.#down ? 0 : this.#queues.completions.poll(completions, tries);
    } catch (error) {
      this.onFailure(messageOf(error));
      return 0;
    }
  }

  #handle(at: number): void {
    const status = completions[at + CompletionCell.status] as number;
    // Truncating gives V8 a small integer, where a boxed double would slow everything that is computed from it.
    const length = Math.trunc(completions[at + CompletionCell.length] as number);
    if (status === 0) this.#completed(Math.trunc(completions[at + CompletionCell.id] as number), length);
    else this.onFailure(explainStatus(status));
  }

  #completed(id: number, length: number): void {
    if (id === WorkId.chunkIn) {
      this.#listener?.chunkArrived(length);
    } else if (id === WorkId.chunkOut) {
      for (let left = this.chunks.completed(); left > 0; left--) this.#listener?.chunkSent();
    } else if (id !== WorkId.packetIn) {
      this.packets.freed = id - WorkId.packetOut;
      this.#checkProof(true);
    } else if (this.#packetsIn++ === 0) {
      this.packets.reuseSlots(1);
      this.#checkProof(false);
    } else if (this.#listener === undefined) {
      // The peer sends more than its probe only once it has ours.
      this.#early.push(length);
      this.#checkProof(true);
    } else {
      this.#listener.packetArrived(this.packets.arrived(this.#packetsIn - 1), length);
    }
  }

  #checkProof(probeDelivered: boolean): void {
    if (this.#state !== 'proving') return;
    if (probeDelivered) this.probing = false;
    if (this.probing || !this.packets.probed || this.#packetsIn === 0) return;
    this.#state = 'up';
    this.#proved.resolve();
  }

  #post(lane: 'packets' | 'chunks', direction: Direction, cells: Float64Array, length: number): void {
    if (this.#down) return;
    try {
      if (direction === 'send') this.#queues[lane].postSend(cells, length);
      else this.#queues[lane].postReceive(cells, length);
    } catch (error) {
      this.onFailure(messageOf(error));
    }
  }
}
