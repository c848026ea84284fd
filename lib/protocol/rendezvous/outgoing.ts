import { NumberMap } from '../../common/number-map.js';
import { bufferChanged } from '../../common/watched-bytes.js';
import { RdmaError, protocolError } from '../../api/errors.js';
import { Channel, FrameType, type GrantFrame } from '../../wire/frames.js';
import { watchAbort } from '../aborts.js';
import { undelivered, type Outcome, type Send, type Verdict } from '../sending/send.js';
import type { SessionState } from '../session-state.js';
import { ChunkSender, type ChunkSenderOwner } from './chunk-sender.js';

/** For how many milliseconds a withdrawal of a message that has wholly left waits for the peer's verdict. */
const VERDICT_WAIT = 100;

/** Sees this end's large messages through the states of `Send`, from their announcement to the peer's verdict. */
export class Outgoing implements ChunkSenderOwner {
  readonly chunks: ChunkSender;
  readonly announced = new NumberMap<Send>();
  /** How many of those have been abandoned. */
  unanswered = 0;
  readonly #session: SessionState;
  readonly #settle: (send: Send, outcome: Outcome) => void;
  #nextNumber = 0;

  constructor(session: SessionState, settle: (send: Send, outcome: Outcome) => void) {
    this.#session = session;
    this.#settle = (send, outcome) => {
      if (send.channel === Channel.messages && send.source !== undefined)
        session.intake.sendSettled(send.size);
      settle(send, outcome);
    };
    this.chunks = new ChunkSender(session, this);
  }

  /** As `IntakeMember` describes. */
  bytesWaiting(round: number): number {
    if (this.announced.size === 0) return 0;
    let bytes = 0;
    for (const send of this.announced.values())
      if (send.state === 'announced' && send.channel === Channel.messages && send.round < round)
        bytes += send.size;
    return bytes;
  }

  announce(send: Send): void {
    const { channel, tag, id, size } = send;
    const { packets, intake } = this.#session;
    const number = (send.number = this.#nextNumber++);
    send.state = 'announced';
    this.announced.set(number, send);
    packets.outbox.writeFrame({ type: FrameType.announce, channel, number, tag, size, id });
    send.frameEnd = packets.outbox.written;
    send.round = intake.round;
    if (channel === Channel.messages) intake.sendAnnounced(size);
    this.chunks.useStanding(send);
  }

  granted(grant: GrantFrame): void {
    const { standing, number } = grant;
    // A standing grant may also have crossed its message's announcement.
    const send = standing && number === this.#nextNumber ? undefined : this.#undecided(number);
    if (!standing && send?.state === 'announced') send.state = 'moving';
    this.chunks.granted(grant, send);
  }

  decided(number: number, verdict: Verdict): void {
    const send = this.#undecided(number);
    const isMessage = send.channel === Channel.messages;
    if (send.grantsOwed > 0) throw protocolError(`it settled message ${number} with a grant still out`);
    if (verdict === 'done' && send.posted.end < send.size)
      throw protocolError(
        `it claims to have message ${number}, of which only ${send.posted.end} bytes have left`,
      );
    if (send.state === 'abandoned') {
      // Its caller has been told that it was not delivered, which must not stand on a connection that lives on.
      const text =
        'The peer took a message whose send had been aborted, and said so too late. Connect again.';
      if (verdict === 'done' && isMessage) throw new RdmaError('ERR_RDMA_PEER_LOST', text, send);
      this.announced.delete(number);
      this.unanswered--;
      return;
    }
    send.state = 'decided';
    send.outcome = verdict === 'done' ? verdict : undelivered(send, verdict, this.#session.terms.peer);
    if (verdict === 'done' && isMessage) {
      this.#session.counters.rendezvous++;
      this.#session.traffic.messageSent(send.size);
      // Now, because an answer that follows may be received into the same buffer.
      if (!send.aborted && send.source?.refilled === true) send.outcome = bufferChanged('data', send);
    }
    this.review(send);
  }

  /** Takes back a send that has not settled. It rejects as soon as the link has let go of its buffer. */
  withdraw(send: Send, reason: unknown): void {
    if (send.withdrawal !== undefined || send.source === undefined) return;
    const { outbox } = this.#session.packets;
    send.withdrawal = { reason };
    if (send.state !== 'decided') send.state = 'withdrawn';
    outbox.writeFrame({ type: FrameType.withdraw, number: send.number });
    outbox.excuseAbort();
    const frameEnd = outbox.written;
    this.review(send);
    if ((send.source as Send['source']) === undefined || send.channel === Channel.replies) return;

    // The peer may have the whole message. It reads the withdrawal before it decides, unless it has decided already,
    // and then its verdict is on the way.
    let sentAt = Infinity;
    send.stopWatching?.();
    send.stopWatching = watchAbort(
      this.#session,
      () => send.buffersOut > 0,
      (waited) => {
        sentAt = waited > 0 && outbox.sent >= frameEnd ? Math.min(sentAt, waited) : Infinity;
        if (waited - sentAt >= VERDICT_WAIT) this.#abandon(send);
      },
    );
  }

  review(send: Send): void {
    // The verdict can overtake the completion of the last chunk, which the adapter may still read for a retry.
    if (send.buffersOut > 0) return;
    if (send.state === 'decided') {
      this.announced.delete(send.number);
      this.#settle(send, send.outcome);
    } else if (send.state === 'withdrawn') {
      const inDoubt = send.channel === Channel.messages && send.posted.end >= send.size;
      // The word of why a reply was withdrawn must not come while the caller is still busy with that reply.
      if (!inDoubt && send.channel !== Channel.replies) this.#abandon(send);
    }
  }

  /** The connection has failed. */
  end(error: RdmaError): void {
    for (const send of this.announced.values()) if (send.state !== 'abandoned') this.#settle(send, error);
    this.announced.clear();
  }

  #undecided(number: number): Send {
    const send = this.announced.get(number);
    if (send === undefined || send.state === 'decided')
      throw protocolError(`it answered message ${number}, which is not waiting for an answer`);
    return send;
  }

  /** Rejects a withdrawn send ahead of the peer's verdict. */
  #abandon(send: Send): void {
    this.#settle(send, undefined);
    send.state = 'abandoned';
    this.unanswered++;
  }
}
