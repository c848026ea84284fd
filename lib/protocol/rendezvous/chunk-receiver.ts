import { List } from '../../common/list.js';
import { bufferChanged, type WatchedBytes } from '../../common/watched-bytes.js';
import { RdmaError, protocolError } from '../../api/errors.js';
import { FrameType, type SentFrame } from '../../wire/frames.js';
import { hashesChunks } from '../../wire/terms.js';
import type { ReceiveBlock } from '../lease.js';
import type { Lease, Link } from '../link.js';
import type { SessionState } from '../session-state.js';
import type { ByteList } from './byte-list.js';
import { COPY_STEP, Chunks, suits, type Chunk } from './chunks.js';
import { Damage } from './damage.js';
import { SHARE } from './hasher.js';
import type { Range, Transfer, Turn } from './transfer.js';

export const MAX_REPEATS = 3;
/** Full chunks granted at a time: enough for both ends to hash while others are on the wire. */
const PIPELINE = 8;
/** How many steps of hashing may be granted beyond those. */
const MAX_PILED = 12;
const MIN_STRIDE = 16 * 1024;

export interface ChunkReceiverOwner {
  /** One of the transfer's chunks is back. */
  review(transfer: Transfer): void;
  /** Its receive cannot go on. */
  fail(transfer: Transfer, reason: unknown): void;
}

/** Grants the chunks of large messages, verifies what lands, and asks again for what is short or damaged. */
export class ChunkReceiver {
  progress = 0;
  /** The block of a standing grant that no message has taken. That grant is always the oldest. */
  standing: ReceiveBlock | undefined = undefined;
  readonly #session: SessionState;
  readonly #owner: ChunkReceiverOwner;
  readonly #turns = new List<Turn>();
  readonly #chunks = new Chunks<Transfer>();
  #bytesGranted = 0;
  // A chunk and the sender's notice of it travel on different lanes, so either count may be ahead.
  #landed = 0;
  #noticed = 0;
  /** Those that have landed are hashed without waiting for the notice, so that both ends hash at once. */
  #hashed = 0;

  constructor(session: SessionState, owner: ChunkReceiverOwner) {
    this.#session = session;
    this.#owner = owner;
  }

  /** Whether no chunk of any message is out. */
  get quiet(): boolean {
    return this.#chunks.length === (this.standing === undefined ? 0 : 1);
  }

  /** Whether `verify` has something to do. */
  get busy(): boolean {
    return this.#hashed < this.#landed || (this.#hashed > 0 && this.#noticed > 0);
  }

  /** Gives a transfer that has changed a turn, if it wants one. */
  schedule({ state, missing, turn }: Transfer): void {
    const wants = state === 'moving' && missing.length > 0;
    if (wants === this.#turns.has(turn)) return;
    if (wants) this.#turns.add(turn);
    else this.#turns.remove(turn);
  }

  /** The transfers take turns, a chunk at a time, so that a short message is not held up by a long one. */
  grant(link: Link): void {
    if (this.#turns.first === undefined) return;
    const { depth, chunkSize } = link.chunks;
    // Where the link outruns the hashing, landed chunks may pile up, which lets both ends hash in longer steps.
    const piled = Math.ceil(this.#landed / (1 - SHARE)) * chunkSize;
    const most = PIPELINE * chunkSize + Math.min(piled, MAX_PILED * this.#session.hasher.step);
    for (let turn; (turn = this.#turns.first as Turn | undefined) !== undefined;) {
      if (this.#chunks.length >= depth || this.#bytesGranted >= most) break;
      const { transfer } = turn;
      try {
        if (!this.#grantNext(link, transfer)) break;
        this.#turns.remove(turn);
        if (transfer.missing.length > 0) this.#turns.add(turn);
      } catch (reason) {
        this.#owner.fail(transfer, reason);
      }
    }
    link.chunks.flush();
  }

  /** Grants a block to the next message before it is announced, which saves it a round trip. */
  grantStanding(link: Link, number: number, length: number): void {
    const { blocks } = this.#session;
    const block = this.#chunks.length > 0 || length > link.chunks.chunkSize ? undefined : blocks.take(length);
    if (block === undefined) return;
    const lease = link.memory.lease('receive', block.bytes, 0, length, 'cached');
    if (lease?.length !== length) {
      lease?.release();
      blocks.giveBack(block);
      return;
    }
    this.standing = block;
    this.#post(link, this.#chunks.push(number, 0, length, 0), lease, block.target.partAt(0), true);
    link.chunks.flush();
  }

  /** Takes up a message that has just been announced. */
  announced(transfer: Transfer): void {
    const { standing } = this;
    const { size, number } = transfer;
    const chunk = standing && this.#noticed === 0 ? this.#chunks.at(0) : undefined;
    transfer.stride = 2 ** 30;
    if (standing === undefined || chunk?.number !== number || !suits(size, chunk.length)) {
      transfer.missing.push({ offset: 0, length: size, failures: 0, damage: undefined });
      return;
    }
    this.standing = undefined;
    this.#bytesGranted -= chunk.length - size;
    chunk.length = size;
    transfer.block = standing;
    transfer.target = standing.target;
    chunk.owner = transfer;
    transfer.chunksOut++;
  }

  landed(length: number): void {
    const chunk = this.#landed < this.#chunks.length ? this.#chunks.at(this.#landed++) : undefined;
    if (chunk === undefined || length > (chunk.lease as Lease).length)
      throw protocolError('it sent a chunk that was not granted');
    chunk.moved = length;
  }

  noticed({ length, checksum, pageBoundary }: SentFrame): void {
    const chunk = this.#noticed < this.#chunks.length ? this.#chunks.at(this.#noticed++) : undefined;
    if (chunk === undefined || length > (chunk.owner === undefined ? 0 : chunk.length))
      throw protocolError(`it reported a chunk of ${length} bytes that was not granted`);
    if (length === 0 && !chunk.standing && chunk.owner?.state !== 'stopping')
      throw protocolError('it sent an empty chunk');
    chunk.noticedLength = length;
    chunk.noticedChecksum = checksum;
    chunk.pageBoundary = pageBoundary;
  }

  /** Hashes a step of what has landed, and checks the chunks that have their notices too. */
  verify(link: Link): void {
    if (this.#hashed === 0 || this.#noticed === 0)
      this.#hashed += this.#session.hasher.run(this.#chunks, this.#hashed, this.#landed - this.#hashed);
    for (let copied = 0; this.#hashed > 0 && this.#noticed > 0 && copied < COPY_STEP;) {
      const chunk = this.#chunks.at(0);
      const { owner, lease } = chunk;
      copied += lease?.staging?.length ?? 0;
      if (owner !== undefined && owner.state !== 'stopping') this.#accept(link, chunk, owner);
      this.#landed--;
      this.#hashed--;
      this.#noticed--;
      this.#retire();
    }
  }

  /** The link is gone, so whatever was granted on it is missing again. */
  reset(): void {
    this.#landed = this.#hashed = this.#noticed = 0;
    for (let index = this.#chunks.length - 1; index >= 0; index--) {
      const { owner, offset, length, failures, damage } = this.#chunks.at(index);
      owner?.missing.push({ offset, length, failures, damage });
    }
    while (this.#chunks.length > 0) this.#retire();
  }

  /** Returns false if it has to wait for memory. */
  #grantNext(link: Link, transfer: Transfer): boolean {
    const { missing } = transfer;
    const target = transfer.target as ByteList;
    const range = missing[missing.length - 1] as Range;
    const { offset, failures } = range;
    transfer.stride = Math.min(transfer.stride, link.chunks.chunkSize);
    const wanted = target.reach(offset, Math.min(range.length, transfer.stride));
    if (!target.holds(offset, wanted)) throw bufferChanged('into', transfer);
    const part = target.partAt(offset);
    const reused = transfer.borrowed || transfer.block !== undefined;
    const placement = failures > 1 || target.mustBeCopied(part) ? 'staged' : reused ? 'cached' : 'once';
    const lease = link.memory.lease('receive', part.bytes, offset - part.start, wanted, placement);
    if (lease === undefined) return false;

    const chunk = this.#chunks.push(transfer.number, offset, lease.length, failures);
    chunk.damage = range.damage;
    range.offset += lease.length;
    if ((range.length -= lease.length) === 0) missing.pop();
    this.#post(link, chunk, lease, part, false);
    chunk.owner = transfer;
    transfer.chunksOut++;
    if (lease.staging === undefined && transfer.borrowed) {
      chunk.part = part;
      transfer.buffersOut++;
    }
    return true;
  }

  #post(link: Link, chunk: Chunk<Transfer>, lease: Lease, part: WatchedBytes, standing: boolean): void {
    const { number, offset, length, failures } = chunk;
    const { epoch } = link;
    chunk.lease = lease;
    chunk.standing = standing;
    // Hashing reads through the CPU's mapping, so bytes that went to stale pages fail it.
    if (hashesChunks(this.#session.terms)) chunk.bytes = lease.staging ?? part.bytes;
    chunk.start = lease.staging === undefined ? offset - part.start : 0;
    this.#bytesGranted += length;
    link.chunks.receive(lease);
    this.#session.packets.outbox.writeFrame({
      type: FrameType.grant,
      standing,
      epoch,
      number,
      offset,
      length,
      failures,
    });
  }

  #accept(link: Link, chunk: Chunk<Transfer>, transfer: Transfer): void {
    const { platform, terms, counters } = this.#session;
    const { offset, failures, damage, noticedLength: length } = chunk;
    const target = transfer.target as ByteList;
    if (transfer.borrowed && !target.holds(offset, length))
      return this.#owner.fail(transfer, bufferChanged('into', transfer));
    const rest = chunk.length - length;
    if (rest > 0) transfer.missing.push({ offset: offset + length, length: rest, failures, damage });
    if (length === 0) return;
    const stride = rest > 0 ? length : Math.min(transfer.stride, link.chunks.chunkSize);
    transfer.stride = Math.max(MIN_STRIDE, 2 * stride);
    const { staging } = chunk.lease as Lease;
    if (staging !== undefined) {
      target.write(offset, length === staging.length ? staging : staging.subarray(0, length));
      counters.bytesCopied += length;
    }
    if (damage !== undefined)
      damage.senderPaging ??= { boundary: chunk.pageBoundary, pageSize: terms.peerPageSize };
    if (chunk.moved !== length || (hashesChunks(terms) && chunk.checksum !== chunk.noticedChecksum))
      return this.#repeat(link, chunk, transfer, target);
    transfer.verified += length;
    this.progress++;
    if (damage === undefined || (damage.remaining -= length) > 0) return;
    counters.repaired++;
    transfer.damages?.delete(damage);
    damage.report(platform);
  }

  #repeat(link: Link, chunk: Chunk<Transfer>, transfer: Transfer, target: ByteList): void {
    const { offset, failures, noticedLength: length } = chunk;
    this.#session.counters.mismatches++;
    if (failures === MAX_REPEATS) {
      throw new RdmaError(
        'ERR_RDMA_INTEGRITY',
        `${length} bytes at offset ${offset} of a message of ${transfer.size} failed verification ${failures + 1} times. ` +
          'Check that nothing writes to either buffer during the transfer; otherwise suspect the adapter or memory.',
        { size: transfer.size, tag: transfer.tag },
      );
    }
    const damage = chunk.damage ?? new Damage(target, offset, length);
    (transfer.damages ??= new Set()).add(damage);
    transfer.missing.push({ offset, length, failures: failures + 1, damage });
    link.memory.forget(target.partAt(offset).bytes);
  }

  #retire(): void {
    const { owner, part, length } = this.#chunks.at(0);
    this.#chunks.shift();
    this.#bytesGranted -= length;
    if (owner === undefined) {
      this.#session.blocks.giveBack(this.standing as ReceiveBlock);
      this.standing = undefined;
      return;
    }
    owner.chunksOut--;
    if (part !== undefined) owner.buffersOut--;
    this.#owner.review(owner);
  }
}
