import { protocolError } from '../../api/errors.js';
import type { Connection } from '../../index.js';
import { Semaphore } from '../concurrency.js';
import { PieceBuffers } from './blocks.js';
import { supply } from './exchange.js';
import { MAX_HOLDERS, type RelayMessage, WINDOW, hear, tell } from './messages.js';
import { type FileExtent, RelayedPiece, sumInBackground } from './piece.js';

/** Files, or stretches of one, that the source remembers for hosts that are behind: 64 GiB of large files. */
const MAX_REMEMBERED = 2 ** 16;

/** Some content that several hosts may need. */
export interface Readable<Details> {
  /** Equal only for the same bytes. */
  key: string;
  /** How many files it is from. */
  files: number;
  /** Puts the bytes at the start of `into`. `details` is whatever else the reading has shown. */
  read(into: Buffer): Promise<{ length: number; details: Details }>;
}

/** Content that has been read, for this host or for an earlier one. */
export interface Shared<Details> {
  length: number;
  sum: string;
  details: Details;
  /** Tells the host where to fetch it. `extents` are read only if no other host can supply it. */
  announce(extents: () => FileExtent[]): Promise<void>;
  /** Call when done with it, whether it was announced or not. */
  discard(): void;
}

/** A piece as the source knows it. Its holders are the last hosts that were told of it, latest first. */
interface Known<Details = unknown> {
  piece: RelayedPiece;
  details: Details;
  holders: { feed: Feed; number: number }[];
}

/** One host's part in a distribution. */
export interface Recipient {
  name: string;
  connection: Connection;
  /** What another host needs to connect to it, as JSON. */
  contact: object;
}

/** The source's side of relaying. It reads each piece once, and chains the hosts that need it as they get to it. */
export class Distribution {
  /** Content that has left the source. */
  bytesSent = 0;
  readonly pool = new PieceBuffers(2 * WINDOW);
  readonly feeds: Feed[] = [];
  readonly warn: (text: string) => void;
  readonly #known = new Map<string, { reading: Promise<Known>; files: number; visits: number }>();
  readonly #hostCount: number;
  #remembered = 0;

  constructor(hostCount: number, warn: (text: string) => void) {
    this.#hostCount = hostCount;
    this.warn = warn;
  }

  add(recipient: Recipient): Feed {
    const feed = new Feed(this, this.feeds.length, recipient);
    this.feeds.push(feed);
    return feed;
  }

  /** Reads `content` unless that has been done. Then `isOurs` is set, and the caller must see it evicted. */
  lookUp<Details>(content: Readable<Details>): { reading: Promise<Known<Details>>; isOurs: boolean } {
    const { key, files } = content;
    const earlier = this.#known.get(key);
    const entry = earlier ?? { reading: this.#read(content), files, visits: 0 };
    if (!earlier) {
      this.#known.set(key, entry);
      this.#remembered += files;
      // The next host tries for itself.
      entry.reading.catch(() => this.#forget(key));
    }
    if (++entry.visits === this.#hostCount) this.#forget(key);
    if (this.#remembered > MAX_REMEMBERED) this.#forgetOldest();
    return { reading: entry.reading as Promise<Known<Details>>, isOurs: !earlier };
  }

  async #read<Details>(content: Readable<Details>): Promise<Known<Details>> {
    const block = await this.pool.take();
    try {
      const { length, details } = await content.read(block.bytes);
      const sum = await sumInBackground(block.bytes.subarray(0, length));
      return { piece: new RelayedPiece(length, sum, block), details, holders: [] };
    } catch (error) {
      block.release();
      throw error;
    }
  }

  /** Many at once, since finding the first key of a Map takes longer with each that was deleted before it. */
  #forgetOldest(): void {
    for (const key of this.#known.keys()) {
      if (this.#remembered < 0.9 * MAX_REMEMBERED) return;
      this.#forget(key);
    }
  }

  #forget(key: string): void {
    this.#remembered -= this.#known.get(key)?.files ?? 0;
    this.#known.delete(key);
  }
}

/** Stands in for the content that the source would send to one host. */
export class Feed {
  /** Content that the host has been told to fetch. */
  bytesAnnounced = 0;
  readonly #distribution: Distribution;
  readonly #index: number;
  readonly #recipient: Recipient;
  readonly #ending = new AbortController();
  readonly #window = new Semaphore(WINDOW, this.#ending.signal);
  /** What has been announced and not yet taken, oldest first. */
  readonly #announced: { piece: RelayedPiece; extents: () => FileExtent[] }[] = [];
  /** The pieces that were read for this host and may still be in memory. */
  readonly #ours = new Set<RelayedPiece>();
  readonly #introduced = new Set<Feed>();
  #taken = 0;
  #standing: 'good' | 'bypassed' | 'corrupt' = 'good';

  constructor(distribution: Distribution, index: number, recipient: Recipient) {
    this.#distribution = distribution;
    this.#index = index;
    this.#recipient = recipient;
    const { connection } = recipient;
    void supply(connection, { lend: (number) => this.#lend(number) });
    void hear(connection, 'status', (status) => this.#takeStatus(status)).then((error) => {
      this.#ending.abort(error);
      for (const piece of this.#ours) this.#letGo(piece);
    });
  }

  /** Several may be under way, and each is then announced, or not, in the order of the content stream. */
  async share<Details>(content: Readable<Details>): Promise<Shared<Details>> {
    const { reading, isOurs } = this.#distribution.lookUp(content);
    const known = await reading.catch((error: unknown) => {
      if (isOurs) throw error;
    });
    // What failed may have been the other host's copy, and not the file.
    if (!known) return this.share(content);
    const { piece, details } = known;
    if (isOurs) this.#ours.add(piece);
    if (this.#ending.signal.aborted || piece.length === 0) this.#letGo(piece);
    let isAnnounced = false;
    return {
      ...{ length: piece.length, sum: piece.sum, details },
      announce: (extents) => {
        isAnnounced = true;
        return this.#announce(known, extents);
      },
      discard: () => isAnnounced || this.#letGo(piece),
    };
  }

  async #announce(known: Known, extents: () => FileExtent[]): Promise<void> {
    const { piece } = known;
    if (piece.length === 0) return;
    await this.#window.take();
    const trusted = known.holders.filter(({ feed }) => feed.#standing !== 'corrupt' && feed !== this);
    const holders = trusted.map(({ feed, number }) => {
      const contact = this.#introduced.has(feed) ? undefined : feed.#recipient.contact;
      this.#introduced.add(feed);
      return { host: feed.#index, number, contact };
    });
    const number = this.#taken + this.#announced.push({ piece, extents }) - 1;
    this.bytesAnnounced += piece.length;
    known.holders = [{ feed: this, number }, ...trusted].slice(0, MAX_HOLDERS);
    tell(this.#recipient.connection, 'plan', { length: piece.length, sum: piece.sum, holders });
  }

  async #lend(number: number) {
    const { piece, extents = () => [] } = this.#announced[number - this.#taken] ?? {};
    const block = await piece?.lend(this.#distribution.pool, extents);
    if (!piece || !block) return undefined;
    // The hosts pass it on from here.
    piece.evict();
    this.#distribution.bytesSent += piece.length;
    return { block, length: piece.length };
  }

  #letGo(piece: RelayedPiece): void {
    if (this.#ours.delete(piece)) piece.evict();
  }

  #takeStatus({ bypassed }: RelayMessage<'status'>): void {
    if (bypassed) return this.#noteBypass(bypassed);
    const { piece } = this.#announced.shift() ?? {};
    if (!piece) throw protocolError('it took a piece that was not announced');
    this.#letGo(piece);
    this.#taken++;
    this.#window.give();
  }

  #noteBypass({ host, reason, isCorrupt }: NonNullable<RelayMessage<'status'>['bypassed']>): void {
    const holder = this.#distribution.feeds[host];
    const standing = isCorrupt ? 'corrupt' : 'bypassed';
    if (!holder || holder.#standing === standing || holder.#standing === 'corrupt') return;
    holder.#standing = standing;
    const [from, to] = [holder.#recipient.name, this.#recipient.name];
    this.#distribution.warn(
      isCorrupt
        ? `What ${from} passed on to ${to} did not match the source's checksums, so it was fetched elsewhere. Check ${from}'s memory, and its copy with --checksum.`
        : `${to} could not fetch from ${from}, and went elsewhere. ${reason}`,
    );
  }
}
