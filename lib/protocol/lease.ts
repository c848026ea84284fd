import type { ByteList } from './rendezvous/byte-list.js';

/** How to reach a buffer: by a registration that is kept, by one that is not, or by copying. */
export type Placement = 'cached' | 'once' | 'staged';

/** Memory that a link can move one chunk from or into. */
export interface Lease {
  readonly length: number;
  /** When set, the link moves these bytes instead of the buffer's, and the holder does the copying. */
  readonly staging: Uint8Array | undefined;
  release(): void;
}

/** Memory of the library's own, which a message lands in before the application gets it. */
export interface ReceiveBlock {
  readonly bytes: Uint8Array;
  /** The same bytes. */
  readonly target: ByteList;
}

/** Supplies the memory for receives without `into`. Each block that is taken is either lent or given back. */
export interface ReceiveBlocks {
  /** Gives nothing for a size that is not pooled, or while the pool is full. Throws if memory has run out. */
  take(length: number): ReceiveBlock | undefined;
  /** A buffer for the application, over the first `length` bytes. They must all have been written. */
  lend(block: ReceiveBlock, length: number): Buffer;
  giveBack(block: ReceiveBlock): void;
}
