/** Every wire version that this release speaks. */
export const VERSIONS = [1, 2];

/** What an end of version 2 or later may offer beyond messages. A connection has those that both ends list. */
export const FEATURES: readonly string[] = ['requests', 'reads'];

/** What the two ends agreed in the handshake, and the limits that each declared. */
export interface Terms {
  readonly version: number;
  readonly features: ReadonlySet<string>;
  readonly verify: boolean;
  readonly eagerLimit: number;
  readonly window: number;
  readonly peerWindow: number;
  readonly peerPageSize: number;
}
