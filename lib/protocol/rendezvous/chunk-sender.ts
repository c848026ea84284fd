import { Ring } from '../../common/ring.js';
import { bufferChanged, type WatchedBytes } from '../../common/watched-bytes.js';
import { protocolError } from '../../api/errors.js';
import { FrameType, MAX_GRANTS, type GrantFrame } from '../../wire/frames.js';
import type { Lease, Link } from '../link.js';
import type { Send } from '../sending/send.js';
import type { SessionState } from '../session-state.js';
import { areIntact } from './byte-list.js';
import { toPageBoundary } from './damage.js';
import type { HashJob } from './hasher.js';

const NO_BYTES = new Uint8Array();

export interface ChunkSenderOwner {
  withdraw(send: Send, reason: unknown): void;
  /** The link has let go of one of the send's chunks. */
  review(send: Send): void;
}

/** The answer to one grant. It is posted, and hashed while the adapter moves it, and then its notice is sent. */
export class Chunk implements HashJob {
  readonly send: Send;
  readonly grant: GrantFrame;
  lease: Lease | undefined = undefined;
  /** The buffer that it is still to be hashed in. */
  part: WatchedBytes | undefined = undefined;
  bytes: Uint8Array = NO_BYTES;
  start = 0;
  end = 0;
  pageBoundary = 0;
  checksum = 0n;

  constructor(send: Send, grant: GrantFrame) {
    this.send = send;
    this.grant = grant;
  }

  get number(): number {
    return this.grant.number;
  }

  get offset(): number {
    return this.grant.offset;
  }
}

/** Answers the peer's grants, in order, each with one chunk and a notice of its checksum. */
export class ChunkSender {
  progress = 0;
  readonly #session: SessionState;
  readonly #owner: ChunkSenderOwner;
  readonly #unposted = new Ring<Chunk>();
  // A chunk that has been posted is in both of these, and leaves each in its own time.
  readonly #unnoticed = new Ring<Chunk>();
  readonly #inFlight = new Ring<Chunk>();

  constructor(session: SessionState, owner: ChunkSenderOwner) {
    this.#session = session;
    this.#owner = owner;
  }

  get quiet(): boolean {
    return this.#inFlight.length === 0 && !this.busy;
  }

  /** Whether `notice` has something to do. */
  get busy(): boolean {
    return this.#unnoticed.length > 0;
  }

  granted(send: Send, grant: GrantFrame): void {
    const { offset, length } = grant;
    if (length === 0 || offset + length > send.size) {
      throw protocolError(`it asked for ${length} bytes at ${offset} of a message of ${send.size}`);
    }
    if (this.#unposted.length + this.#unnoticed.length >= MAX_GRANTS)
      throw protocolError(`it has more than ${MAX_GRANTS} grants out`);
    this.#unposted.push(new Chunk(send, grant));
    send.grantsOwed++;
  }

  post(link: Link): void {
    if (this.#unposted.length === 0) return;
    for (let chunk; (chunk = this.#unposted.at(0)) !== undefined;) {
      if (this.#inFlight.length >= link.chunks.depth || !this.#prepare(link, chunk)) break;
      this.#unposted.shift();
      this.#inFlight.push(chunk);
      this.#unnoticed.push(chunk);
      link.chunks.send(chunk.lease);
    }
    link.chunks.flush();
  }

  /** Hashes a step of the oldest chunks, and writes their notices. */
  notice(): void {
    const { hasher, packets } = this.#session;
    const jobs: Chunk[] = [];
    let count = 0;
    let size = 0;
    for (
      const chunks = this.#unnoticed.length;
      count < chunks && hasher.hasRoom(jobs, size, chunks);
      count++
    ) {
      const chunk = this.#unnoticed.at(count) as Chunk;
      if (chunk.part?.intact !== true) continue;
      jobs.push(chunk);
      size += chunk.end - chunk.start;
    }
    const checksums = hasher.run(jobs, size);
    for (let at = 0, job; (job = jobs[at]) !== undefined; at++) job.checksum = checksums[at] ?? 0n;

    let changed: Send[] | undefined;
    for (; count > 0; count--) {
      const { send, grant, part, start, end, pageBoundary, checksum } = this.#unnoticed.shift() as Chunk;
      if (part?.intact === false) (changed ??= []).push(send);
      send.grantsOwed--;
      const { id: grantId, epoch } = grant;
      packets.outbox.writeFrame({
        type: FrameType.sent,
        grantId,
        epoch,
        length: end - start,
        pageBoundary,
        checksum,
      });
    }
    if (changed !== undefined)
      for (const send of changed) this.#owner.withdraw(send, bufferChanged('data', send));
  }

  /** For a send that is about to give its buffer back. */
  noticeAll(): void {
    while (this.busy) this.notice();
  }

  chunkSent(): void {
    this.progress++;
    this.#retireFirst();
  }

  /** The link is gone, and its grants with it. */
  reset(): void {
    for (let chunk; (chunk = this.#unposted.shift() ?? this.#unnoticed.shift()) !== undefined;)
      chunk.send.grantsOwed--;
    while (this.#inFlight.length > 0) this.#retireFirst();
  }

  #retireFirst(): void {
    const chunk = this.#inFlight.shift();
    if (chunk?.lease === undefined) return;
    const { send, lease } = chunk;
    lease.release();
    if (lease.staging !== undefined) return;
    send.buffersOut--;
    this.#owner.review(send);
  }

  /** Finds the chunk its memory. Returns false if that has to wait. A withdrawn send's chunks stay empty. */
  #prepare(link: Link, chunk: Chunk): boolean {
    const { platform, terms, counters } = this.#session;
    const { send, grant } = chunk;
    const { offset, failures } = grant;
    const { source } = send;
    if (source === undefined || send.withdrawal !== undefined) return true;
    const most = Math.min(grant.length, link.chunks.chunkSize);
    const run = source.run(offset, most);
    const part = run[0];
    if (part === undefined || !areIntact(run)) {
      this.#owner.withdraw(send, bufferChanged('data', send));
      return true;
    }

    const start = offset - part.start;
    const wanted = Math.min(most, (run[run.length - 1] ?? part).end - offset);
    if (failures > 0) {
      link.memory.forget(part.bytes);
      chunk.pageBoundary = offset + toPageBoundary(platform, part.bytes, start);
    }
    // Where a fresh registration has not helped, copying avoids registration altogether.
    const placement = source.mustBeCopied(part) || failures > 1 ? 'staged' : 'cached';
    const lease = (chunk.lease = link.memory.lease('send', part.bytes, start, wanted, placement));
    if (lease === undefined) return false;
    const { staging, length } = lease;
    chunk.start = start;
    chunk.end = start + length;
    if (staging === undefined) {
      send.buffersOut++;
      chunk.bytes = part.bytes;
      if (terms.verify) chunk.part = part;
    } else {
      source.read(offset, staging);
      counters.bytesCopied += length;
      // Now, while it is in the cache, and since the block may be given back before the notice is due.
      if (terms.verify) chunk.checksum = platform.checksum(staging, 0, length, send.number, offset);
    }
    send.posted.add(offset, offset + length);
    return true;
  }
}
