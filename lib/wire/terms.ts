/** Which end of the control socket this is. */
export type Role = 'dialer' | 'listener';

/** What the two ends agreed in the handshake, and the limits that each declared. */
export interface Terms {
  /** The other end, as errors name it: HOST:PORT, with the host as it was dialled. */
  readonly peer: string;
  readonly verify: boolean;
  /** What RDMA links are sealed with, if either end asked for `encrypt`. */
  readonly sealKey: Uint8Array | undefined;
  readonly eagerLimit: number;
  readonly window: number;
  readonly peerWindow: number;
  readonly peerPageSize: number;
}

/** Whether chunks need checksums. The cipher reads one buffer and writes the other, so its tag proves as much. */
export function hashesChunks({ verify, sealKey }: Terms): boolean {
  return verify && sealKey === undefined;
}
