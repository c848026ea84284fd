/** Which end of the control socket this is. */
export type Role = 'dialer' | 'listener';

/** What the two ends agreed in the handshake, and the limits that each declared. */
export interface Terms {
  /** The other end, as errors name it: HOST:PORT, with the host as it was dialled. */
  readonly peer: string;
  readonly verify: boolean;
  readonly eagerLimit: number;
  readonly window: number;
  readonly peerWindow: number;
  readonly peerPageSize: number;
}
