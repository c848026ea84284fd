import { abortable } from '../../common/abort.js';
import { RdmaError, concerning, protocolError } from '../../api/errors.js';
import { BLOCK_SIZE } from '../../wire/exposures.js';
import type { Link } from '../link.js';
import type { ReadSource } from './batch.js';
import { BlockChecker, reportRepair } from './blocks.js';
import { Fetch, notExposed } from './fetch.js';
import type { ReadPiece } from './piece.js';
import type { ReadPipeline } from './pipeline.js';
import type { Reader } from './reader.js';

/** How often a read tries one-sided before it asks the owner. */
const PASSES = 2;
/** When one-sided reads cannot be had, they are tried again after a pause that doubles between these, in ms. */
const PAUSE = { least: 1000, most: 60_000 };

/**
 * The reader's side of an exposure. A read goes one-sided if it can. What does not match is read once more, by way of
 * other memory, and what is still missing then is asked of the owner.
 */
export class OpenedExposure {
  readonly name: string;
  readonly identity: number;
  readonly size: number;
  readonly #reader: Reader;
  readonly #checker: BlockChecker;
  /** The keys, which last no longer than this link. */
  #located: { link: Link; source: ReadSource } | undefined;
  /** While reads on this link go to the owner. */
  #setback: { link: Link | undefined; pause: number; until: number } | undefined;
  #preparing: Promise<void> | undefined;
  #closed = false;

  /** Resolves once reads need nothing more of the owner, where that can be had. */
  static async open(reader: Reader, name: string, signal?: AbortSignal): Promise<OpenedExposure> {
    const { peer } = reader.session.terms;
    const { exposure, forbidden } = await reader.ask('open', { name }, signal);
    if (forbidden !== undefined) {
      const text = `The peer dialled this end, so "${name}" is closed to it. The peer must connect() with allowReads: true.`;
      throw concerning(peer, new RdmaError('ERR_RDMA_NOT_EXPOSED', text));
    }
    if (exposure === undefined) throw concerning(peer, notExposed(name));
    const opened = new OpenedExposure(reader, name, exposure);
    await opened.#prepare(signal);
    return opened;
  }

  private constructor(reader: Reader, name: string, { identity, size }: { identity: number; size: number }) {
    this.name = name;
    this.identity = identity;
    this.size = size;
    this.#reader = reader;
    this.#checker = new BlockChecker(reader.session.platform, identity);
  }

  get oneSided(): boolean {
    return this.#pipeline !== undefined;
  }

  /** The pieces are within the exposure, and none is empty. It settles only when nothing more will be written. */
  async read(pieces: readonly ReadPiece[], signal?: AbortSignal): Promise<void> {
    this.#reader.pending++;
    try {
      this.#checkOpen();
      const size = pieces.reduce((total, { length }) => total + length, 0);
      let missing = [...pieces];
      for (let pass = 1; pass <= PASSES && missing.length > 0; pass++) {
        if (!this.oneSided) await this.#prepare(signal);
        signal?.throwIfAborted();
        const [pipeline, located] = [this.#pipeline, this.#located];
        if (pipeline === undefined || located === undefined) break;
        missing = await pipeline.run(located.source, missing, signal);
        if (missing.length === 0) this.#setback = undefined;
        if (missing.length === 0 || pipeline.state === 'open') continue;
        // It may be these keys that the owner's adapter refused.
        if (this.#located === located) this.#located = undefined;
        if (pass === PASSES) this.#holdOff(pipeline.link);
      }
      if (missing.length > 0) await this.#fetch(missing, signal);
      for (const piece of pieces) piece.checkTarget();
      this.#reader.session.traffic.read(size);
    } catch (error) {
      throw error === signal?.reason ? error : concerning(this.#reader.session.terms.peer, error);
    } finally {
      this.#reader.pending--;
    }
  }

  get #pipeline(): ReadPipeline | undefined {
    const { pipeline } = this.#reader;
    return pipeline?.link === this.#located?.link ? pipeline : undefined;
  }

  #checkOpen(): void {
    const { refusal, receiveRefusal } = this.#reader.session.closing;
    const end = refusal ?? receiveRefusal;
    if (end !== undefined) throw end;
    if (this.#closed) throw notExposed(this.name);
  }

  async #fetch(pieces: readonly ReadPiece[], signal: AbortSignal | undefined): Promise<void> {
    const { session } = this.#reader;
    const pipeline = this.#pipeline;
    const fetch = new Fetch(session, this, pieces, signal);
    await fetch.run();
    // An entry of zeros is one that never arrived.
    const repaired =
      fetch.repaired ?? pieces.find(({ suspect }) => /^0+$/.test(suspect?.entry ?? ''))?.suspect;
    if (repaired === undefined) return;
    reportRepair(session.counters, this, repaired.block);
    // The stale pages may also be those that this end copies through, so both ends start afresh.
    for (const { target } of pieces) pipeline?.lane?.forget(target.bytes);
    pipeline?.lane?.close();
    this.#located = undefined;
    // The read is complete, whatever comes of this.
    await this.#prepare(signal).catch(() => undefined);
  }

  /** Gets keys and a pipeline for the present link, if they can be had. */
  async #prepare(signal: AbortSignal | undefined): Promise<void> {
    const { link, clock } = this.#reader.session;
    signal?.throwIfAborted();
    this.#checkOpen();
    if (link !== undefined && link.reads === undefined) return;
    const setback = this.#setback;
    if (setback !== undefined && setback.link === link && clock.now() < setback.until) return;
    this.#preparing ??= this.#locate().finally(() => (this.#preparing = undefined));
    await abortable(this.#preparing, signal);
  }

  async #locate(): Promise<void> {
    const reader = this.#reader;
    const { name, size, identity } = this;
    // If this exposure has been closed, it has cost the pair, which the others need.
    if (reader.hasJoined) await reader.join();
    const { epoch, keys, closed } = await reader.ask('locate', { identity });
    const { link } = reader.session;
    this.#located = undefined;
    this.#closed = closed !== undefined;
    this.#checkOpen();
    if (link === undefined || link.epoch !== epoch) return;
    if (keys !== undefined) {
      if (keys.regionSize % BLOCK_SIZE !== 0 || keys.regionKeys.length !== Math.ceil(size / keys.regionSize))
        throw protocolError('its keys do not cover the exposure');
      this.#located = { link, source: { name, size, keys, checker: this.#checker } };
      await reader.join();
    }
    if (!this.oneSided) this.#holdOff(link);
  }

  #holdOff(link: Link): void {
    const now = this.#reader.session.clock.now();
    const last = this.#setback?.link === link ? this.#setback : undefined;
    this.#located = undefined;
    if (last !== undefined && now < last.until) return;
    const pause = last === undefined ? PAUSE.least : Math.min(PAUSE.most, 2 * last.pause);
    this.#setback = { link, pause, until: now + pause };
  }
}
