import { RdmaError, protocolError } from '../../api/errors.js';
import {
  BLOCK_SIZE,
  ExposureMethod,
  FetchStatus,
  MAX_FETCH_BLOCKS,
  blockOf,
  blocksBefore,
  encodeFields,
  type Question,
  type Suspect,
} from '../../wire/exposures.js';
import { Channel } from '../../wire/frames.js';
import type { Session } from '../session.js';
import type { ReadPiece } from './piece.js';

/** How many requests of one read are out at a time. */
const OUTSTANDING = 4;

/** The error for a name that the peer has not exposed, or no longer does. */
export function notExposed(name: string): RdmaError {
  return new RdmaError(
    'ERR_RDMA_NOT_EXPOSED',
    `The peer does not expose "${name}", or has closed that exposure. Open it once the peer's expose() has resolved.`,
  );
}

function unpublished(name: string, { ranges }: Question<'fetch'>): RdmaError {
  const start = Math.min(...ranges.map(({ offset }) => offset));
  const end = Math.max(...ranges.map(({ offset, length }) => offset + length));
  return new RdmaError(
    'ERR_RDMA_BUFFER_CHANGED',
    `The peer has changed "${name}" in a block between offsets ${start} and ${end}, and has not published that. ` +
      'It must call publish() after each change, and must not detach or shrink the buffer.',
  );
}

/** Reads pieces by asking the owner for them. That works on any link, and the owner's word is final. */
export class Fetch {
  /** A block that the owner found intact, and with the checksum that it failed against here. */
  repaired: Suspect | undefined;
  readonly #session: Session;
  readonly #exposure: { readonly name: string; readonly identity: number };
  readonly #pieces: readonly ReadPiece[];
  readonly #signal: AbortSignal | undefined;
  #index = 0;
  #failure: { reason: unknown } | undefined;

  constructor(
    session: Session,
    exposure: { readonly name: string; readonly identity: number },
    pieces: readonly ReadPiece[],
    signal: AbortSignal | undefined,
  ) {
    this.#session = session;
    this.#exposure = exposure;
    this.#pieces = pieces;
    this.#signal = signal;
  }

  /** It settles only when nothing more will be written. */
  async run(): Promise<void> {
    await Promise.all(Array.from({ length: OUTSTANDING }, () => this.#work()));
    if (this.#failure !== undefined) throw this.#failure.reason;
  }

  async #work(): Promise<void> {
    try {
      while (this.#failure === undefined && this.#index < this.#pieces.length)
        await this.#fetch(this.#nextGroup());
    } catch (reason) {
      this.#failure ??= { reason };
    }
  }

  #nextGroup(): ReadPiece[] {
    const group = [];
    for (let room = MAX_FETCH_BLOCKS, piece; room > 0 && (piece = this.#pieces[this.#index]) !== undefined;) {
      const head = piece.take(Math.min(piece.length, room * BLOCK_SIZE - (piece.offset % BLOCK_SIZE)));
      room -= blocksBefore(head.offset + head.length) - blockOf(head.offset);
      if (piece.length === 0) this.#index++;
      group.push(head);
    }
    return group;
  }

  async #fetch(group: readonly ReadPiece[]): Promise<void> {
    const { requests, counters, platform } = this.#session;
    const { name, identity } = this.#exposure;
    const size = group.reduce((total, { length }) => total + length, 0);
    const question: Question<'fetch'> = {
      identity,
      ranges: group.map(({ offset, length }) => ({ offset, length })),
      suspect: group.find(({ suspect }) => suspect)?.suspect,
    };
    const signal = this.#signal;
    signal?.throwIfAborted();
    const views = [encodeFields(question)];
    const reply = await requests.call(
      Channel.exposures,
      views,
      ExposureMethod.fetch,
      undefined,
      size + 1,
      signal,
    );
    signal?.throwIfAborted();
    const status = reply.at(-1);
    if (status === FetchStatus.closed) throw notExposed(name);
    if (status === FetchStatus.changed) throw unpublished(name, question);
    if (reply.length !== size + 1 || (status !== FetchStatus.ok && status !== FetchStatus.repaired))
      throw protocolError(`it answered a read of ${size} bytes with a reply of ${reply.length}`);
    let at = 0;
    for (const piece of group) {
      piece.fill(reply, at, platform);
      at += piece.length;
    }
    counters.bytesCopied += size;
    if (status === FetchStatus.repaired) this.repaired ??= question.suspect;
  }
}
