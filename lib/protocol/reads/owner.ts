import { protocolError } from '../../api/errors.js';
import type { Message } from '../../api/types.js';
import {
  BLOCK_SIZE,
  ExposureMethod,
  FetchStatus,
  MAX_FETCH_BLOCKS,
  MAX_QUESTION_SIZE,
  QUESTIONS,
  blockOf,
  blocksBefore,
  decodeFields,
  encodeFields,
  type Answer,
  type Question,
} from '../../wire/exposures.js';
import { Channel } from '../../wire/frames.js';
import type { Serving } from '../rpc/job.js';
import type { Session } from '../session.js';
import type { ExposedBytes } from './exposed-bytes.js';

/** What a context has exposed. */
export interface Catalog {
  named(name: string): ExposedBytes | undefined;
  identified(identity: number): ExposedBytes | undefined;
}

/** Answers one peer's questions about exposed memory. */
class Owner implements Serving {
  /** This also bounds the copies that the peer can have us hold, and the queue pairs that it can have us connect. */
  readonly concurrency = 8;
  readonly limit = MAX_QUESTION_SIZE;
  readonly #session: Session;
  readonly #catalog: Catalog;

  constructor(session: Session, catalog: Catalog) {
    this.#session = session;
    this.#catalog = catalog;
  }

  readonly handle = async ({ tag, data }: Message): Promise<Uint8Array> => {
    switch (tag) {
      case ExposureMethod.open:
        return encodeFields(this.#open(decodeFields(QUESTIONS.open, data, 'open')));
      case ExposureMethod.locate:
        return encodeFields(await this.#locate(decodeFields(QUESTIONS.locate, data, 'locate')));
      case ExposureMethod.join:
        return encodeFields(await this.#join(decodeFields(QUESTIONS.join, data, 'join')));
      case ExposureMethod.fetch:
        return this.#fetch(decodeFields(QUESTIONS.fetch, data, 'fetch'));
      default:
        throw protocolError(`it asked about exposed memory with the unknown method ${tag}`);
    }
  };

  toViews(reply: unknown): readonly Uint8Array[] {
    return [reply as Uint8Array];
  }

  #open({ name }: Question<'open'>): Answer<'open'> {
    const exposed = this.#catalog.named(name);
    return { exposure: exposed && { identity: exposed.identity, size: exposed.size } };
  }

  async #locate({ identity }: Question<'locate'>): Promise<Answer<'locate'>> {
    const exposed = this.#catalog.identified(identity);
    if (exposed === undefined) return { closed: 1 };
    const { link } = this.#session;
    const keys = await link?.reads?.keysOf(exposed);
    return exposed.closed ? { closed: 1 } : { epoch: link?.epoch, keys };
  }

  async #join({ epoch, pair }: Question<'join'>): Promise<Answer<'join'>> {
    const { link } = this.#session;
    return { pair: link?.epoch === epoch ? await link.reads?.admit(pair) : undefined };
  }

  /** The reply is a copy, since bytes that changed on their way would fail the whole connection's verification. */
  async #fetch({ identity, ranges, suspect }: Question<'fetch'>): Promise<Uint8Array> {
    const exposed = this.#catalog.identified(identity);
    if (exposed === undefined) return Uint8Array.of(FetchStatus.closed);
    let total = 0;
    const spans = ranges.map(({ offset, length }) => {
      if (length > exposed.size - offset) throw protocolError('it asked for bytes outside an exposure');
      const start = blockOf(offset) * BLOCK_SIZE;
      const end = Math.min(exposed.size, blocksBefore(offset + length) * BLOCK_SIZE);
      const at = total;
      total += end - start;
      return { start, end, at, wanted: at + offset - start, length };
    });
    if (total > MAX_FETCH_BLOCKS * BLOCK_SIZE) throw protocolError('it asked for too many blocks at once');

    // The reader had the right checksum and other bytes than the processor sees, so the adapter's pages are stale.
    const stale = suspect !== undefined && exposed.isPublishedAs(suspect.block, suspect.entry);
    if (stale) this.#session.link?.reads?.distrust(exposed, suspect.generation);

    const reply = Buffer.allocUnsafeSlow(total + 1);
    const published = await exposed.copyPublished(
      spans.map(({ start, end, at }) => ({ offset: start, target: reply.subarray(at, at + end - start) })),
      this.#session.clock,
    );
    if (!published) return Uint8Array.of(exposed.closed ? FetchStatus.closed : FetchStatus.changed);
    let size = 0;
    for (const { wanted, length } of spans) {
      if (wanted > size) reply.copyWithin(size, wanted, wanted + length);
      size += length;
    }
    reply[size] = stale ? FetchStatus.repaired : FetchStatus.ok;
    return reply.subarray(0, size + 1);
  }
}

/** For a peer that may read nothing. It gets no keys, and no queue pair that any would work on. */
const FORBIDDING: Serving = {
  concurrency: 1,
  limit: MAX_QUESTION_SIZE,
  handle: () => undefined,
  toViews: () => [encodeFields({ forbidden: 1 } satisfies Answer<'open'>)],
};

/** Lets the session's peer open and read what is in the catalog, if there is one, for as long as the session lasts. */
export function serveExposures(session: Session, catalog: Catalog | undefined): void {
  const serving = catalog === undefined ? FORBIDDING : new Owner(session, catalog);
  // The connection's own `closed` tells of a failure.
  session.services[Channel.exposures].serve(serving).catch(() => undefined);
}
