import { bufferChanged } from '../../common/watched-bytes.js';
import { protocolError } from '../../api/errors.js';
import { FrameType, MAX_GRANTS, type GrantFrame } from '../../wire/frames.js';
import { hashesChunks } from '../../wire/terms.js';
import type { Link } from '../link.js';
import type { Send } from '../sending/send.js';
import type { SessionState } from '../session-state.js';
import { COPY_STEP, Chunks, suits, type Chunk } from './chunks.js';
import { toPageBoundary } from './damage.js';

export interface ChunkSenderOwner {
  withdraw(send: Send, reason: unknown): void;
  /** The link has let go of one of the send's chunks. */
  review(send: Send): void;
}

/** Answers the peer's grants in order. Each chunk is posted, and hashed while the adapter moves it, and then noticed. */
export class ChunkSender {
  progress = 0;
  readonly #session: SessionState;
  readonly #owner: ChunkSenderOwner;
  readonly #chunks = new Chunks<Send>();
  /** A standing grant that waits for its message, and holds up any behind it. */
  #standing: Chunk<Send> | undefined = undefined;
  // How many of the chunks have been posted. Of those, each is noticed and leaves the adapter in its own time.
  #posted = 0;
  #noticed = 0;
  #left = 0;

  constructor(session: SessionState, owner: ChunkSenderOwner) {
    this.#session = session;
    this.#owner = owner;
  }

  get quiet(): boolean {
    return this.#posted === 0;
  }

  /** Whether `notice` has something to do. */
  get busy(): boolean {
    return this.#noticed < this.#posted;
  }

  /** Without a send, it is a standing grant whose message is yet to come. */
  granted({ standing, number, offset, length, failures }: GrantFrame, send: Send | undefined): void {
    if (length === 0 || (standing ? offset + failures > 0 : offset + length > (send?.size ?? 0)))
      throw protocolError(`it asked for ${length} bytes at ${offset} of a message of ${send?.size}`);
    if (this.#chunks.length - this.#noticed >= MAX_GRANTS || this.#standing !== undefined)
      throw protocolError('it has too many grants out');
    const chunk = this.#chunks.push(number, offset, length, failures);
    chunk.standing = standing;
    if (send === undefined) this.#standing = chunk;
    else this.#assign(chunk, send);
  }

  /** Settles a standing grant. Without a send that suits it, its answer is an empty chunk. */
  useStanding(send: Send | undefined): void {
    if (this.#standing !== undefined && send !== undefined) this.#assign(this.#standing, send);
    this.#standing = undefined;
  }

  post(link: Link): void {
    const chunks = this.#chunks;
    const before = this.#posted;
    let copied = 0;
    while (this.#posted < chunks.length && this.#posted - this.#left < link.chunks.depth) {
      const chunk = chunks.at(this.#posted);
      if (copied >= COPY_STEP) {
        link.wake();
        break;
      }
      if (chunk === this.#standing || !this.#prepare(link, chunk)) break;
      this.#posted++;
      copied += chunk.lease?.staging?.length ?? 0;
      link.chunks.send(chunk.lease);
    }
    if (this.#posted === before) return;
    link.chunks.flush();
    // The notice can then share a packet with the announcement. A copy has been hashed already.
    const { standing, bytes } = chunks.at(before);
    if (standing || bytes === undefined) this.notice(link);
  }

  /** Hashes a step of the oldest chunks, and writes their notices. */
  notice({ epoch }: Link): void {
    const { hasher, packets } = this.#session;
    for (
      let count = hasher.run(this.#chunks, this.#noticed, this.#posted - this.#noticed);
      count > 0;
      count--
    ) {
      const { owner, part, moved: length, pageBoundary, checksum } = this.#chunks.at(this.#noticed++);
      if (owner !== undefined) {
        // The withdrawal goes first, so that no checksum of changed bytes can pass.
        if (part?.intact === false) this.#owner.withdraw(owner, bufferChanged('data', owner));
        owner.grantsOwed--;
      }
      packets.outbox.writeFrame({ type: FrameType.sent, epoch, length, pageBoundary, checksum });
    }
    this.#retire();
  }

  chunkSent(): void {
    this.progress++;
    this.#left++;
    this.#retire();
  }

  /** The link is gone, and its grants with it. */
  reset(): void {
    const { length } = this.#chunks;
    for (let index = this.#noticed; index < length; index++) {
      const { owner } = this.#chunks.at(index);
      if (owner !== undefined) owner.grantsOwed--;
    }
    this.#standing = undefined;
    this.#posted = this.#noticed = this.#left = length;
    this.#retire();
  }

  #assign(chunk: Chunk<Send>, send: Send): void {
    if (chunk.standing) {
      if (!suits(send.size, chunk.length)) return;
      chunk.length = send.size;
    }
    chunk.owner = send;
    send.grantsOwed++;
  }

  #retire(): void {
    while (this.#noticed > 0 && this.#left > 0) {
      const { owner, part } = this.#chunks.at(0);
      this.#chunks.shift();
      this.#posted--;
      this.#noticed--;
      this.#left--;
      if (owner === undefined || part === undefined) continue;
      owner.buffersOut--;
      this.#owner.review(owner);
    }
  }

  /** Finds the chunk its memory. Returns false if that has to wait. A withdrawn send's chunks stay empty. */
  #prepare(link: Link, chunk: Chunk<Send>): boolean {
    const { platform, terms, counters } = this.#session;
    const { owner: send, number, offset, failures } = chunk;
    const source = send?.source;
    chunk.checksum = 0n;
    chunk.pageBoundary = 0;
    if (source === undefined || send === undefined || send.withdrawal !== undefined) return true;
    const wanted = source.reach(offset, Math.min(chunk.length, link.chunks.chunkSize));
    const part = source.partAt(offset);
    const start = offset - part.start;
    // Where a fresh registration has not helped, copying avoids registration altogether.
    const copied = failures > 1 || source.mustBeCopied(part);
    if (!part.inPlace) return this.#changed(send);
    if (failures > 0) {
      link.memory.forget(part.bytes);
      chunk.pageBoundary = offset + toPageBoundary(platform, part.bytes, start);
    }
    const lease = link.memory.lease('send', part.bytes, start, wanted, copied ? 'staged' : 'cached');
    if (lease === undefined) return false;
    const { staging, length } = lease;
    if (staging === undefined) {
      send.buffersOut++;
      chunk.part = part;
      chunk.start = start;
      if (hashesChunks(terms)) chunk.bytes = part.bytes;
    } else if (source.holds(offset, length)) {
      source.read(offset, staging);
      counters.bytesCopied += length;
      // Now, while it is in the cache, and before a link that seals it changes it.
      if (hashesChunks(terms)) chunk.checksum = platform.checksum(staging, 0, length, number, offset);
    } else {
      lease.release();
      return this.#changed(send);
    }
    chunk.lease = lease;
    chunk.moved = length;
    send.posted.add(offset, offset + length);
    return true;
  }

  #changed(send: Send): true {
    this.#owner.withdraw(send, bufferChanged('data', send));
    return true;
  }
}
