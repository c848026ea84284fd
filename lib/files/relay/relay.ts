import { realpath } from 'node:fs/promises';
import { protocolError } from '../../api/errors.js';
import { Deferred } from '../../common/deferred.js';
import type { Connection } from '../../index.js';
import { PieceBuffers } from './blocks.js';
import { ask, showSignsOfLife, supply } from './exchange.js';
import { Upstream } from './upstream.js';
import { type RelayMessage, WINDOW, hear, tell } from './messages.js';
import { type FileExtent, RelayedPiece, sumInBackground } from './piece.js';

/** Pieces that stay in memory after they have been taken. A host that is further behind is served from the disk. */
const KEPT = WINDOW;
/** Extents that are remembered: 64 GiB of large files. A host that is further behind goes to the source. */
const MAX_EXTENTS = 2 ** 16;

/** Connects to another host. `contact` is as the source sent it. */
export type Dial = (contact: unknown, signal: AbortSignal) => Promise<Connection>;

/** A piece that the source has announced. It has no `piece` if nobody, the source included, had its bytes. */
interface Entry {
  length: number;
  arrival: Promise<{ piece: RelayedPiece; bytes: Buffer } | undefined>;
  extents: FileExtent[];
}

/** One of many receivers. It fetches the pieces that the source announces, and passes them on to other hosts. */
export class Relay {
  readonly #source: Connection;
  readonly #dial: Dial;
  readonly #pool = new PieceBuffers(2 * WINDOW + KEPT);
  readonly #holders = new Map<number, Upstream>();
  readonly #entries = new Map<number, Entry>();
  readonly #ended: Promise<unknown>;
  #nextPlan = new Deferred<void>();
  #hasEnded = false;
  /** Pieces are numbered from 0, as announced. These are the next to come, being taken, and still remembered. */
  #planned = 0;
  #current = 0;
  #oldest = 0;
  /** Bytes of the current piece that have been taken, and whose place is known. */
  #position = 0;
  #remembered = 0;
  #root: string | undefined;
  #extentCount = 0;

  constructor(source: Connection, dial: Dial) {
    this.#source = source;
    this.#dial = dial;
    this.#ended = hear(source, 'plan', (plan) => this.#follow(plan));
    void this.#ended.then(() => {
      this.#hasEnded = true;
      this.#nextPlan.resolve();
      for (const holder of this.#holders.values()) holder.close();
    });
  }

  /** The next `length` bytes of content, which are valid until the next call. */
  async take(length: number): Promise<Buffer> {
    if (this.#position === this.#entries.get(this.#current)?.length) this.#advance();
    const entry = await this.#entryOf(this.#current);
    if (!entry) throw await this.#ended;
    if (this.#position + length > entry.length) throw protocolError('it sent more than a piece holds');
    const { bytes } = (await entry.arrival) ?? {};
    if (!bytes) throw new Error('A file changed at the source while it was on its way. Run the copy again.');
    return bytes.subarray(this.#position, (this.#position += length));
  }

  /** Says which folder the transfer lands in, by a path that need not outlast it. */
  async landsIn(folder: Buffer): Promise<void> {
    this.#root = await realpath(folder, 'latin1').catch(() => undefined);
  }

  /** Says where the next of the bytes that were last taken are being written, by paths from that folder. */
  remember({ paths, offset, length }: FileExtent): void {
    const entry = this.#entries.get(this.#current);
    // Not all content is relayed.
    if (!entry || this.#root === undefined || length === 0 || this.#remembered + length > this.#position)
      return;
    entry.extents.push({ paths: paths.map((path) => `${this.#root}/${path}`), offset, length });
    this.#remembered += length;
    this.#extentCount++;
  }

  /** Passes pieces on to another host, until its connection ends. */
  async serve(connection: Connection): Promise<void> {
    showSignsOfLife(connection);
    await supply(connection, {
      lend: async (number) => {
        const entry = await this.#entryOf(number);
        const { piece } = (await entry?.arrival) ?? {};
        const block = entry && (await piece?.lend(this.#pool, () => entry.extents));
        return block && { block, length: entry.length };
      },
    });
  }

  /** Another host can hear of a piece, and ask for it, before this one has heard. */
  async #entryOf(number: number): Promise<Entry | undefined> {
    while (number >= this.#planned && !this.#hasEnded) await this.#nextPlan.promise;
    return this.#entries.get(number);
  }

  #advance(): void {
    tell(this.#source, 'status', {});
    this.#position = this.#remembered = 0;
    this.#evict(this.#current++ - KEPT);
    while (this.#extentCount > MAX_EXTENTS || this.#current - this.#oldest > MAX_EXTENTS) {
      this.#evict(this.#oldest);
      this.#extentCount -= this.#entries.get(this.#oldest)?.extents.length ?? 0;
      this.#entries.delete(this.#oldest++);
    }
  }

  #evict(number: number): void {
    void this.#entries.get(number)?.arrival.then((arrived) => arrived?.piece.evict());
  }

  #follow(plan: RelayMessage<'plan'>): void {
    if (this.#planned - this.#current >= WINDOW) throw protocolError('it announced too many pieces');
    for (const { host, contact } of plan.holders) if (contact !== undefined) this.#meet(host, contact);
    const number = this.#planned++;
    const arrival = this.#fetch(number, plan);
    // Only the loss of the source rejects it, which `take` reports.
    arrival.catch(() => undefined);
    this.#entries.set(number, { length: plan.length, arrival, extents: [] });
    this.#nextPlan.resolve();
    this.#nextPlan = new Deferred();
  }

  #meet(host: number, contact: unknown): void {
    const onFailure = (reason: string) =>
      tell(this.#source, 'status', { bypassed: { host, reason, isCorrupt: false } });
    this.#holders.get(host)?.close();
    this.#holders.set(host, new Upstream(async (signal) => this.#dial(contact, signal), onFailure));
  }

  async #fetch(ourNumber: number, { length, sum, holders }: RelayMessage<'plan'>): Entry['arrival'] {
    const block = await this.#pool.take();
    const bytes = block.bytes.subarray(0, length);
    const arrived = { piece: new RelayedPiece(length, sum, block), bytes };
    const isRight = async () => (await sumInBackground(bytes)) === sum;
    for (const { host, number } of holders) {
      const holder = this.#holders.get(host);
      if (!holder || !(await holder.fetch(number, bytes))) continue;
      if (await isRight()) return arrived;
      holder.close();
      tell(this.#source, 'status', { bypassed: { host, reason: '', isCorrupt: true } });
    }
    if ((await ask(this.#source, ourNumber, bytes)) && (await isRight())) return arrived;
    block.release();
    return undefined;
  }
}
