/** Hashes several chunks at once. */
export interface ChecksumThreads {
  /** As `checksum` of each buffer, with its four other arguments in `cells`. The calling thread takes part, and returns last. */
  checksums(buffers: readonly Uint8Array[], cells: Float64Array): BigUint64Array;
  close(): void;
}

/** AES-256-GCM under one key, in one direction. */
export interface Gcm {
  /**
   * Seals or opens `length` bytes, in place or between buffers that do not overlap. Sealed bytes are followed by their
   * tag, of 16 bytes. Returns whether they were authentic; if not, what it wrote must not be used.
   */
  apply(from: Uint8Array, start: number, to: Uint8Array, at: number, length: number, nonce: number): boolean;
}

/** The part of the addon that the protocol uses. None of it needs a device. */
export interface Platform {
  /** XXH3-64 of `bytes[start, end)`, seeded with `number * 0x9e3779b97f4a7c15 + offset` modulo 2^64. */
  checksum(bytes: Uint8Array, start: number, end: number, number: number, offset: number): bigint;
  /** Starts this many threads, or as many as the system allows. */
  ChecksumThreads: new (count: number) => ChecksumThreads;
  /**
   * Writes the `checksum` of each 4 KiB of `bytes` to `table`, little-endian. Its `number` is `identity`, and its
   * offset is `offset` plus the block's place in `bytes`.
   */
  hashBlocks(bytes: Uint8Array, table: Uint8Array, identity: number, offset: number): void;
  /** The same on the thread pool, for buffers of fixed length. */
  hashBlocksInBackground(
    bytes: Uint8Array,
    table: Uint8Array,
    identity: number,
    offset: number,
  ): Promise<void>;
  /**
   * Compares a run of blocks in each buffer with such a table. Each has five cells: its start and end in the buffer, its
   * offset, its start in `table`, and the result, which is the index of its first block that differs, or -1.
   */
  checkBlocks(buffers: readonly Uint8Array[], table: Uint8Array, identity: number, cells: Float64Array): void;
  Gcm: new (key: Uint8Array, seals: boolean) => Gcm;
  addressOf(bytes: Uint8Array): bigint;
  readonly pageSize: number;
  /** Faults in the pages of `bytes[start, end)`, faster than writing would. Returns false if any is read-only. */
  prepareToWrite(bytes: Uint8Array, start: number, end: number): boolean;
}
