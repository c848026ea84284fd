import type { Linked } from '../../common/list.js';
import { Channel } from '../../wire/frames.js';
import type { ReceiveBlock } from '../lease.js';
import { Arrival } from '../matching/inbox.js';
import type { Receive } from '../matching/receive.js';
import type { ByteList } from './byte-list.js';
import type { Damage } from './damage.js';

/** Bytes of a message that are still to be granted. */
export interface Range {
  offset: number;
  length: number;
  /** How many times these bytes have failed verification. */
  readonly failures: number;
  readonly damage: Damage | undefined;
}

/** A place among the transfers that want grants. The record's own links are for its inbox. */
export interface Turn extends Linked<Turn> {
  readonly transfer: Transfer;
}

/** docs/internals/rendezvous.md has the diagram. */
export type TransferState =
  /** Nobody has asked for it. Only a standing grant can bring its bytes. */
  | 'announced'
  /** Its chunks are being granted, for its receive or ahead of that. */
  | 'moving'
  /** It will be dropped, as soon as its chunks are back. */
  | 'stopping'
  /** It was taken in ahead of its receive, and the sender has been told. */
  | 'whole'
  /** The connection ended first. It keeps its place in the queue, so that later messages cannot hide the gap. */
  | 'lost'
  /** The record waits for another message. */
  | 'free';

/** A large message at its receiver, from its announcement on. It is in its inbox for as long as it has no receive. */
export class Transfer extends Arrival {
  state: TransferState = 'free';
  number = 0;
  /** The intake's round when it was announced. */
  round = 0;
  receive: Receive | undefined = undefined;
  /** Where it lands: in the receive's `into`, which is then `borrowed`, in a block of the pool, or in a new buffer. */
  target: ByteList | undefined = undefined;
  borrowed = false;
  block: ReceiveBlock | undefined = undefined;
  /** Whether it counts as taken in ahead of its receive. */
  ahead = false;
  /** The last goes first. */
  readonly missing: Range[] = [];
  /** The next grant's size, which follows what the sender has been able to send. */
  stride = 0;
  verified = 0;
  chunksOut = 0;
  /** Those of the chunks that land in the application's own buffer. */
  buffersOut = 0;
  damages: Set<Damage> | undefined = undefined;
  readonly turn: Turn = { previous: undefined, next: undefined, transfer: this };

  constructor() {
    super(Channel.messages, 0, 0, -1, undefined, 0);
  }
}
