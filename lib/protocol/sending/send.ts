import { NO_BYTES_YET } from '../../common/counters.js';
import { Deferred } from '../../common/deferred.js';
import { RdmaError, concerning } from '../../api/errors.js';
import type { Channel } from '../../wire/frames.js';
import type { ByteList } from '../rendezvous/byte-list.js';
import { Coverage } from '../rendezvous/coverage.js';
import type { SendGroup } from './flushes.js';

/** What the receiving end made of a large message. */
export type Verdict = 'done' | 'cancelled' | 'declined';

/** Without one, a send rejects with the reason for its withdrawal. */
export type Outcome = 'done' | RdmaError | undefined;

/** docs/internals/rendezvous.md has the diagram. A small message has only the first and the last. */
export type SendState =
  /** It waits its turn. */
  | 'queued'
  /** No receive is known to have matched it, although it may have left under a standing grant. */
  | 'announced'
  | 'moving'
  /** This end has asked to take it back, and the link or the peer may still have it. */
  | 'withdrawn'
  /** It has rejected, and only the peer's verdict is to come. */
  | 'abandoned'
  /** It has its `outcome`, and waits for the link to let go of its buffer. */
  | 'decided'
  | 'settled';

/** A send that could not be finished at once. */
export class Send {
  previous: Send | undefined = undefined;
  next: Send | undefined = undefined;
  state: SendState = 'queued';
  readonly channel: Channel;
  readonly tag: number;
  readonly size: number;
  /** Dropped when the send settles, which may be long before the peer has answered. */
  source: ByteList | undefined;
  /** The request that it makes or answers. */
  readonly id: number;
  /** Its place among the flushes. Only messages have one. */
  group: SendGroup | undefined = undefined;
  /** Whether it only ends a byte stream. */
  marker = false;
  /** The message's number among the large ones, once it is announced. */
  number = -1;
  /** Where its frame ends in the stream, or 0 while it waits its turn. */
  frameEnd = NO_BYTES_YET;
  /** The intake's round when it was announced. */
  round = 0;
  /** The bytes that have been handed to a link. */
  readonly posted = new Coverage();
  /** Chunks that the link may still be reading from the application's buffer. */
  buffersOut = 0;
  /** Grants that have not had their notice. */
  grantsOwed = 0;
  /** Set once this end has asked to take the message back. */
  withdrawal: { reason: unknown } | undefined = undefined;
  /** Whether it was the caller's signal that asked. */
  aborted = false;
  outcome: Outcome = undefined;
  stopWatching: (() => void) | undefined = undefined;
  readonly result = new Deferred<void>();

  constructor(channel: Channel, tag: number, id: number, source: ByteList) {
    this.channel = channel;
    this.tag = tag;
    this.id = id;
    this.size = source.size;
    this.source = source;
  }
}

export function undelivered(send: Send, verdict: 'cancelled' | 'declined', peer: string): RdmaError {
  const message = `a message of ${send.size} bytes with tag ${send.tag}`;
  const error =
    verdict === 'cancelled'
      ? new RdmaError(
          'ERR_RDMA_CANCELLED',
          `The peer discarded or aborted ${message}. It may be sent again.`,
          send,
        )
      : new RdmaError('ERR_RDMA_CLOSED', `The peer closed the connection without taking ${message}.`, send);
  return concerning(peer, error);
}
