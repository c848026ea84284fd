import type { NativeMemoryRegion } from '../binding/addon.js';
import { Resource } from './resource.js';

interface Registration {
  native: NativeMemoryRegion;
  view: Uint8Array;
  address: bigint;
  length: number;
}

/** Registered memory, from `ProtectionDomain.register`. It keeps its bytes alive until it is closed. */
export class MemoryRegion extends Resource {
  /** Where the region begins, for a peer to aim at. */
  readonly address: bigint;
  readonly length: number;
  /** With `address`, lets any peer of this domain do what the region's access allows. */
  readonly remoteKey: number;
  /** @internal */
  readonly id: number;
  readonly #native: NativeMemoryRegion;
  #view: Uint8Array | undefined;
  #requests = 0;

  /**
   * Unlike `instanceof`, this is false for a proxy or a copy of a region.
   * @internal
   */
  static is(value: unknown): value is MemoryRegion {
    return typeof value === 'object' && value !== null && #native in value;
  }

  /** @internal */
  constructor(domain: Resource, registration?: Registration) {
    if (registration?.native === undefined) {
      throw new TypeError('A MemoryRegion comes from "await domain.register(bytes)".');
    }
    super([domain]);
    this.#native = registration.native;
    this.#view = registration.view;
    this.address = registration.address;
    this.length = registration.length;
    this.remoteKey = this.#native.remoteKey;
    this.id = this.#native.id;
  }

  /**
   * Node 22 can free the bytes of a buffer that it detaches, and then only the adapter may read them.
   * @internal
   */
  isAttached(): boolean {
    return this.#view?.length === this.length;
  }

  /**
   * Counts the unfinished requests that name this region. Its bytes outlive `close` until there are none, because
   * mlx5 copies a small message into them only when its completion is polled.
   * @internal
   */
  countRequests(change: 1 | -1): void {
    this.#requests += change;
    if (this.#requests === 0 && this.#view === undefined) this.#native.close();
  }

  /**
   * After the queue pairs that may be using it.
   * @internal
   */
  protected override closesLast(): boolean {
    return true;
  }

  /** @internal */
  protected release(): void {
    if (this.#requests === 0) this.#native.close();
    else this.#native.deregister();
    this.#view = undefined;
  }
}
