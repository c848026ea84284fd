import type { RoomClaim } from '../../../memory/budget.js';
import { ConnectionBuffers, minimumCost } from '../../../memory/connection-buffers.js';
import type { Adapter } from './adapter.js';
import type { Adapters } from './adapters.js';

/**
 * One connection's place in pinned memory, from link to link.
 *
 * While a link is up, the room is its buffers. Between two links, as while either end is suspended, it is a claim on
 * the budget, which pins nothing and needs no device. The kernel or the adapter may run out before the budget does, so
 * a claim turns into the smallest buffers as soon as anyone else comes for memory. Either way, an open connection
 * never finds that a newer one has taken its place.
 */
export class Room implements RoomClaim {
  readonly #adapters: Adapters;
  readonly #rebuild: () => void;
  /** That of the latest link that came up. Until there is one, nothing is claimed. */
  #home: Adapter | undefined;
  #held: { adapter: Adapter; buffers: ConnectionBuffers } | undefined;
  #shrinking = false;

  /** `rebuild` closes the present link and starts on another, without counting a failure. */
  constructor(adapters: Adapters, rebuild: () => void) {
    this.#adapters = adapters;
    this.#rebuild = rebuild;
  }

  get bytes(): number {
    return minimumCost();
  }

  /** The buffers for a new link, as large as there is memory for. Throws ERR_RDMA_PIN_LIMIT. */
  take(adapter: Adapter): ConnectionBuffers {
    const least = this.#held?.adapter === adapter ? this.#held.buffers : undefined;
    if (least === undefined) return this.#pin(adapter, 'take');
    const larger = ConnectionBuffers.takeAmple(adapter.memory.registrar, () => this.#shrink());
    if (larger === undefined) return least;
    least.close();
    this.#held = { adapter, buffers: larger };
    return larger;
  }

  /** The link that took the buffers has come up. */
  settle(): void {
    this.#home = this.#held?.adapter ?? this.#home;
  }

  /** Pins the smallest buffers for the next link, so that a shortage shows now. */
  reserve(): void {
    if (this.#home !== undefined && this.#held === undefined)
      this.#pin(this.#adapters.get(this.#home.device.name), 'takeLeast');
  }

  redeem(): void {
    try {
      // A device that was let go, as for a suspension, stays closed.
      if (this.#home?.memory.closed === false) this.reserve();
    } catch {
      // The claim stands, and the next link tries again.
    }
  }

  /** Unpins the buffers, once no link uses them. */
  vacate(): void {
    if (this.#shrinking) return;
    this.#held?.adapter.rooms.delete(this);
    this.#held?.buffers.close();
    this.#held = undefined;
    if (this.#home !== undefined) this.#adapters.budget.addClaim(this);
  }

  close(): void {
    this.#home = undefined;
    this.#shrinking = false;
    this.vacate();
    this.#adapters.budget.removeClaim(this);
  }

  #pin(adapter: Adapter, how: 'take' | 'takeLeast'): ConnectionBuffers {
    this.vacate();
    this.#adapters.budget.removeClaim(this);
    try {
      const buffers = ConnectionBuffers[how](adapter.memory.registrar, () => this.#shrink());
      this.#held = { adapter, buffers };
      adapter.rooms.add(this);
      return buffers;
    } catch (error) {
      this.vacate();
      throw error;
    }
  }

  /** The buffers outlive their link, so that nobody else can take the part of them that stays. */
  #shrink(): void {
    this.#shrinking = true;
    this.#rebuild();
    this.#shrinking = false;
    this.#held?.buffers.shrink();
  }
}
