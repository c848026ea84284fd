import type { Arrival } from '../matching/inbox.js';
import type { Receive } from '../matching/receive.js';
import type { ByteList } from './byte-list.js';
import type { Damage } from './damage.js';

export interface Range {
  readonly offset: number;
  readonly length: number;
  /** How many times these bytes have failed verification. */
  readonly failures: number;
  readonly damage: Damage | undefined;
}

/** What is left of `range` after its first `length` bytes. */
export function after(range: Range, length: number): Range {
  return {
    offset: range.offset + length,
    length: range.length - length,
    failures: range.failures,
    damage: range.damage,
  };
}

/** The first `length` bytes of `range`. */
export function head(range: Range, length: number): Range {
  return { offset: range.offset, length, failures: range.failures, damage: range.damage };
}

/** A large message that has been matched, on its way into its buffer. */
export class Transfer {
  previous: Transfer | undefined = undefined;
  next: Transfer | undefined = undefined;
  readonly message: Arrival;
  /** A stand-in at first, if the message is being taken in ahead of its receive. */
  receive: Receive;
  readonly target: ByteList;
  /** Ranges still to be granted. The last goes first. */
  readonly missing: Range[];
  damages: Set<Damage> | undefined = undefined;
  verified = 0;
  grantsOut = 0;
  /** Those of the grants that are for the application's own buffer. */
  buffersOut = 0;
  /** Whether it has let go of its receive. */
  settled = false;
  /** The next grant's size, which follows what the sender has been able to send. */
  stride = 2 ** 30;
  withdrawn = false;

  constructor(message: Arrival, receive: Receive, target: ByteList) {
    this.message = message;
    this.receive = receive;
    this.target = target;
    this.missing = [{ offset: 0, length: message.size, failures: 0, damage: undefined }];
  }

  get stopping(): boolean {
    return this.withdrawn || this.receive.cancellation !== undefined;
  }
}
