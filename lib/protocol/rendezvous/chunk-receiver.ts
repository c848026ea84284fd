import { List } from '../../common/list.js';
import { Ring } from '../../common/ring.js';
import { bufferChanged, type WatchedBytes } from '../../common/watched-bytes.js';
import { RdmaError, protocolError } from '../../api/errors.js';
import { FrameType, GRANT_IDS, type SentFrame } from '../../wire/frames.js';
import type { Lease, Link, Placement } from '../link.js';
import type { SessionState } from '../session-state.js';
import { areIntact } from './byte-list.js';
import { Damage } from './damage.js';
import type { HashJob } from './hasher.js';
import { after, head, type Range, type Transfer } from './transfer.js';

export const MAX_REPEATS = 3;
/** Full chunks granted at a time: enough for both ends to hash while others are on the wire. */
const PIPELINE = 8;
/** How many steps of hashing may be granted beyond those. */
const MAX_PILED = 12;
const MIN_STRIDE = 16 * 1024;

/** A range of a message that the peer has been asked for, and the memory that it will land in. */
export class Grant implements HashJob {
  readonly transfer: Transfer;
  readonly range: Range;
  readonly lease: Lease;
  /** The buffers that it is for. Several are reached by copying. */
  readonly run: readonly WatchedBytes[];
  // The chunk and the sender's notice of it travel on different lanes, so either may come first.
  landed = -1;
  notice: SentFrame | undefined = undefined;
  readonly bytes: Uint8Array;
  readonly start: number;

  constructor(transfer: Transfer, range: Range, lease: Lease, run: readonly WatchedBytes[]) {
    this.transfer = transfer;
    this.range = range;
    this.lease = lease;
    this.run = run;
    // Hashing reads through the CPU's mapping, so bytes that went to stale pages fail it.
    const part = run[0] as WatchedBytes;
    this.bytes = lease.staging ?? part.bytes;
    this.start = lease.staging === undefined ? range.offset - part.start : 0;
  }

  get end(): number {
    return this.start + this.landed;
  }

  get number(): number {
    return this.transfer.message.number;
  }

  get offset(): number {
    return this.range.offset;
  }
}

/** Grants the chunks of matched messages, verifies what lands, and asks again for what is short or damaged. */
export class ChunkReceiver {
  progress = 0;
  readonly #session: SessionState;
  readonly #unwanting: (transfer: Transfer) => void;
  readonly #wanting = new List<Transfer>();
  readonly #grants = new Ring<Grant>();
  #bytesGranted = 0;
  /** The id of the first of the grants, and how many of them have had their chunks. */
  #firstId = 0;
  #landed = 0;

  /** `unwanting` is called whenever a transfer has changed and wants no more grants. */
  constructor(session: SessionState, unwanting: (transfer: Transfer) => void) {
    this.#session = session;
    this.#unwanting = unwanting;
  }

  get quiet(): boolean {
    return this.#grants.length === 0;
  }

  /** Whether `verify` has something to do. */
  get busy(): boolean {
    return this.#landed > 0 && this.#grants.at(0)?.notice !== undefined;
  }

  /** Takes up a transfer that is new or has changed. */
  review(transfer: Transfer): void {
    const wants = !transfer.stopping && transfer.missing.length > 0;
    if (wants !== this.#wanting.has(transfer)) {
      if (wants) this.#wanting.add(transfer);
      else this.#wanting.remove(transfer);
    }
    if (wants) return;
    if (transfer.damages !== undefined && transfer.buffersOut === 0) {
      for (const damage of transfer.damages) damage.report(this.#session.platform);
      transfer.damages = undefined;
    }
    this.#unwanting(transfer);
  }

  /** The transfers take turns, a chunk at a time, so that a short message is not held up by a long one. */
  grant(link: Link): void {
    if (this.#wanting.first === undefined) return;
    const { depth, chunkSize } = link.chunks;
    // Where the link outruns the hashing, landed chunks may pile up, which lets both ends hash in longer steps.
    const piled = Math.min(
      Math.ceil((this.#landed * 4) / 3) * chunkSize,
      MAX_PILED * this.#session.hasher.step,
    );
    const most = PIPELINE * chunkSize + piled;
    for (let transfer; (transfer = this.#wanting.first as Transfer | undefined) !== undefined;) {
      if (this.#grants.length >= depth || this.#bytesGranted >= most) break;
      try {
        if (!this.#grantNext(link, transfer)) break;
      } catch (reason) {
        transfer.receive.cancellation = { reason };
      }
      this.#wanting.remove(transfer);
      if (transfer.stopping || transfer.missing.length > 0) this.review(transfer);
    }
    link.chunks.flush();
  }

  landed(length: number): void {
    const grant = this.#grants.at(this.#landed++);
    if (grant === undefined || length > grant.range.length)
      throw protocolError('it sent a chunk that was not granted');
    grant.landed = length;
  }

  noticed(notice: SentFrame): void {
    const grant = this.#grants.at((notice.grantId - this.#firstId) & (GRANT_IDS - 1));
    if (grant === undefined || grant.notice !== undefined || notice.length > grant.range.length) {
      throw protocolError(`it reported a chunk of ${notice.length} bytes that was not granted`);
    }
    if (notice.length === 0 && !grant.transfer.withdrawn) throw protocolError('it sent an empty chunk');
    grant.notice = notice;
  }

  /** Checks a step of the oldest chunks that are complete. */
  verify(link: Link): void {
    const { hasher, terms } = this.#session;
    const jobs: Grant[] = [];
    let count = 0;
    let size = 0;
    for (; count < this.#landed && hasher.hasRoom(jobs, size, this.#grants.length); count++) {
      const grant = this.#grants.at(count);
      if (grant?.notice === undefined) break;
      const { transfer } = grant;
      if (transfer.stopping) continue;
      if (!areIntact(grant.run))
        transfer.receive.cancellation = { reason: bufferChanged('into', transfer.message) };
      else if (terms.verify) size += (jobs[jobs.length] = grant).landed;
    }
    const checksums = hasher.run(jobs, size);
    for (let job = 0; count > 0; count--) {
      const grant = this.#grants.at(0) as Grant;
      const notice = grant.notice as SentFrame;
      const matches = jobs[job] !== grant || checksums[job++] === notice.checksum;
      if (!grant.transfer.stopping)
        this.#accept(link, grant, notice, matches && grant.landed === notice.length);
      this.#landed--;
      this.#retire(grant);
    }
  }

  /** The link is gone, so whatever was granted on it is missing again. */
  reset(): void {
    this.#landed = 0;
    for (let at = this.#grants.length - 1; at >= 0; at--) {
      const { transfer, range } = this.#grants.at(at) as Grant;
      transfer.missing.push(range);
    }
    for (let grant; (grant = this.#grants.at(0)) !== undefined;) this.#retire(grant);
  }

  #grantNext(link: Link, transfer: Transfer): boolean {
    const { message, target, missing } = transfer;
    const range = missing[missing.length - 1] as Range;
    const { offset, failures } = range;
    transfer.stride = Math.min(transfer.stride, link.chunks.chunkSize);
    const most = Math.min(range.length, transfer.stride);
    const run = target.run(offset, most);
    const part = run[0];
    if (part === undefined || !areIntact(run)) throw bufferChanged('into', message);
    let placement: Placement = transfer.receive.into === undefined ? 'once' : 'cached';
    if (target.mustBeCopied(part) || failures > 1) placement = 'staged';
    const wanted = Math.min(most, (run[run.length - 1] ?? part).end - offset);
    const lease = link.memory.lease('receive', part.bytes, offset - part.start, wanted, placement);
    if (lease === undefined) return false;

    const { length } = lease;
    missing.pop();
    if (length < range.length) missing.push(after(range, length));
    transfer.grantsOut++;
    if (lease.staging === undefined) transfer.buffersOut++;
    this.#bytesGranted += length;
    const id = (this.#firstId + this.#grants.length) % GRANT_IDS;
    this.#grants.push(new Grant(transfer, length < range.length ? head(range, length) : range, lease, run));
    link.chunks.receive(lease);
    const { number } = message;
    const { epoch } = link;
    this.#session.packets.outbox.writeFrame({
      type: FrameType.grant,
      id,
      epoch,
      number,
      offset,
      length,
      failures,
    });
    return true;
  }

  #accept(link: Link, { transfer, range, lease, run }: Grant, notice: SentFrame, whole: boolean): void {
    const { platform, terms, counters } = this.#session;
    const { offset, damage } = range;
    const { length } = notice;
    if (length < range.length) transfer.missing.push(after(range, length));
    transfer.stride = Math.max(
      MIN_STRIDE,
      2 * (length < range.length ? length : Math.min(transfer.stride, link.chunks.chunkSize)),
    );
    if (lease.staging !== undefined) {
      transfer.target.write(
        offset,
        length === lease.length ? lease.staging : lease.staging.subarray(0, length),
      );
      counters.bytesCopied += length;
    }
    if (damage !== undefined)
      damage.senderPaging ??= { boundary: notice.pageBoundary, pageSize: terms.peerPageSize };
    if (!whole) {
      this.#repeat(link, transfer, head(range, length), run[0] as WatchedBytes);
      return;
    }
    transfer.verified += length;
    this.progress++;
    if (damage === undefined || (damage.remaining -= length) > 0) return;
    counters.repaired++;
    transfer.damages?.delete(damage);
    damage.report(platform);
  }

  #repeat(link: Link, transfer: Transfer, range: Range, part: WatchedBytes): void {
    const { target, message } = transfer;
    const { offset, length, failures } = range;
    this.#session.counters.mismatches++;
    if (failures === MAX_REPEATS) {
      throw new RdmaError(
        'ERR_RDMA_INTEGRITY',
        `${length} bytes at offset ${offset} of a message of ${message.size} failed verification ${failures + 1} times. ` +
          'Check that nothing writes to either buffer during the transfer; otherwise suspect the adapter or memory.',
        message,
      );
    }
    const damage = range.damage ?? new Damage(target, offset, length);
    (transfer.damages ??= new Set()).add(damage);
    transfer.missing.push({ offset, length, failures: failures + 1, damage });
    link.memory.forget(part.bytes);
  }

  #retire({ transfer, range, lease }: Grant): void {
    this.#grants.shift();
    this.#firstId = (this.#firstId + 1) % GRANT_IDS;
    this.#bytesGranted -= range.length;
    lease.release();
    transfer.grantsOut--;
    if (lease.staging === undefined) transfer.buffersOut--;
    this.review(transfer);
  }
}
