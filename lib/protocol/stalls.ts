import { Channel } from '../wire/frames.js';
import type { RequestParts } from './rpc/requests.js';
import type { RequestService } from './rpc/service.js';

const TICK = 1000;
/** Ticks are counted and not time, so that a pause of this process is no stall. */
const STALLED_TICKS = 10;

const CAUSES = {
  otherTag:
    'A receive has waited 10 s behind a full queue of messages with other tags, so the peer cannot send its message. ' +
    'Receive those first, or raise maxUnreceived.',
  bothFull:
    "A send has waited 10 s for room in the peer's queue, while this end's own queue is full too. " +
    'Receive while you send, or raise maxUnreceived.',
  bothSending:
    "A large send has waited 10 s for its receive, while the peer's large messages wait for this end's. " +
    'Start the receives before you await several sends, or raise eagerLimit and maxUnreceived.',
  concurrency:
    'Requests have waited 10 s to start, while every handler is busy and this process waits for replies of its own. ' +
    'If handlers make requests that come back here, raise the concurrency of serve().',
  maxMessageSize:
    'Requests have waited 10 s to start, while those in hand take maxMessageSize and this process waits for replies of its own. ' +
    'If handlers make requests that come back here, raise maxMessageSize.',
} as const;

interface Parts extends RequestParts {
  readonly services: { readonly [Channel.requests]: RequestService };
}

/** Explains a wait that only the application can end. It may yet do so, which is why this is a warning. */
export class StallWatch {
  readonly #session: Parts;
  #cancel: (() => void) | undefined;
  #ticks = 0;
  #moved = 0;

  constructor(session: Parts) {
    this.#session = session;
  }

  /** Cheap, since it follows every change. */
  check(): void {
    if (this.#cancel !== undefined || !this.#suspect) return;
    this.#ticks = 0;
    this.#moved = this.#movement;
    this.#cancel = this.#session.clock.after(TICK, () => this.#tick());
  }

  stop(): void {
    this.#cancel?.();
  }

  get #suspect(): boolean {
    const { receiver, services } = this.#session;
    return (
      receiver.messages.full ||
      receiver.large.bytesAhead > 0 ||
      services[Channel.requests].obstacle !== undefined
    );
  }

  /** Grows whenever the queue that is in the way moves. */
  get #movement(): number {
    const { receiver, services } = this.#session;
    const blocked = services[Channel.requests].obstacle !== undefined && !receiver.messages.full;
    return receiver.inboxes[blocked ? Channel.requests : Channel.messages]?.freed ?? 0;
  }

  #cause(): keyof typeof CAUSES | undefined {
    const { receiver, sender, services, link, intake, counters } = this.#session;
    const { full, receives } = receiver.messages;
    const { bytesAhead, announcements } = receiver.large;
    if (link === undefined) return undefined;
    if (full && receives.size > 0) return 'otherTag';
    if (full && sender.obstacle === 'window') return 'bothFull';
    if (bytesAhead > 0 && announcements.length > 0 && intake.sending) return 'bothSending';
    return counters.traffic.requestsPending > 0 ? services[Channel.requests].obstacle : undefined;
  }

  #tick(): void {
    const cause = this.#cause();
    const moved = this.#movement;
    this.#cancel = undefined;
    if (cause === undefined) return;
    this.#ticks = moved === this.#moved ? this.#ticks + 1 : 0;
    this.#moved = moved;
    if (this.#ticks >= STALLED_TICKS) this.#session.warn(CAUSES[cause]);
    else this.#cancel = this.#session.clock.after(TICK, () => this.#tick());
  }
}
