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
   * After the queue pairs that may be using it.
   * @internal
   */
  protected override closesLast(): boolean {
    return true;
  }

  /** @internal */
  protected release(): void {
    this.#native.close();
    this.#view = undefined;
  }
}
