/** How to reach a buffer: by a registration that is kept, by one that is not, or by copying. */
export type Placement = 'cached' | 'once' | 'staged';

/** Memory that a link can move one chunk from or into. */
export interface Lease {
  readonly length: number;
  /** When set, the link moves these bytes instead of the buffer's, and the holder does the copying. */
  readonly staging: Uint8Array | undefined;
  release(): void;
}
