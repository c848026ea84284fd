import { RdmaError, protocolError } from '../../errors.js';
import { List } from '../../common/list.js';
import { Damage } from './damage.js';
import { FrameType, GRANT_IDS, type SentFrame } from '../../wire/frames.js';
import type { Lease, Link, Placement } from '../link.js';
import { after, head, type Range, type Transfer } from './transfer.js';
import { bufferChanged } from '../../common/watched-bytes.js';
import type { SessionState } from '../session-state.js';

export const MAX_REPEATS = 3;
/** Full chunks granted at a time: enough to cover a round trip, without pinning more than that needs. */
const PIPELINE = 4;
const LEAST_STRIDE = 16 * 1024;

interface Grant {
  readonly id: number;
  readonly transfer: Transfer;
  readonly range: Range;
  readonly lease: Lease;
  // The chunk and the sender's notice of it travel on different lanes, so either may come first.
  landed: number | undefined;
  notice: SentFrame | undefined;
}

/** Grants the chunks of matched messages, verifies what lands, and asks again for what is short or damaged. */
export class ChunkReceiver {
  progress = 0;
  readonly #session: SessionState;
  readonly #finished: (transfer: Transfer) => void;
  readonly #wanting = new List<Transfer>();
  readonly #grants: Grant[] = [];
  #bytesGranted = 0;
  #grantsMade = 0;

  /** `finished` is called once the link no longer touches a transfer that is whole or stopping. */
  constructor(session: SessionState, finished: (transfer: Transfer) => void) {
    this.#session = session;
    this.#finished = finished;
  }

  get quiet(): boolean {
    return this.#grants.length === 0;
  }

  /** Takes up a transfer that is new or has changed. */
  review(transfer: Transfer): void {
    const wants = !transfer.stopping && transfer.missing.length > 0;
    if (wants !== this.#wanting.has(transfer)) {
      if (!wants) this.#wanting.remove(transfer);
      // One that is under way goes ahead of those that have not begun.
      else this.#wanting.add(transfer, transfer.stride === Infinity ? undefined : this.#wanting.first);
    }
    if (wants || transfer.grantsOut > 0) return;
    if (transfer.target.intact) {
      for (const damage of transfer.damages) damage.report(this.#session.platform, transfer.target.bytes);
    }
    this.#finished(transfer);
  }

  pump(link: Link): void {
    for (let transfer = this.#wanting.first; transfer !== undefined; transfer = this.#wanting.first) {
      if (this.#grants.length >= link.chunks.depth || this.#bytesGranted >= PIPELINE * link.chunks.chunkSize)
        return;
      try {
        if (!this.#grant(link, transfer)) return;
      } catch (reason) {
        transfer.receive.cancellation = { reason };
      }
      this.review(transfer);
    }
  }

  landed(link: Link, length: number): void {
    const grant = this.#grants.find(({ landed }) => landed === undefined);
    if (grant === undefined) throw protocolError('it sent a chunk that was not granted');
    grant.landed = length;
    this.#checkFirst(link);
  }

  noticed(link: Link, notice: SentFrame): void {
    const grant = this.#grants.find((each) => each.id === notice.grantId && each.notice === undefined);
    if (grant === undefined || notice.length > grant.range.length) {
      throw protocolError(`it reported a chunk of ${notice.length} bytes that was not granted`);
    }
    if (notice.length === 0 && !grant.transfer.withdrawn) throw protocolError('it sent an empty chunk');
    grant.notice = notice;
    this.#checkFirst(link);
  }

  /** The link is gone, so whatever was granted on it is missing again. */
  reset(): void {
    for (let grant = this.#grants[0]; grant !== undefined; grant = this.#grants[0]) {
      grant.transfer.missing.push(grant.range);
      this.#retire(grant);
    }
  }

  #grant(link: Link, transfer: Transfer): boolean {
    const { message, target, missing } = transfer;
    const range = missing.at(-1);
    if (range === undefined) return true;
    if (!target.intact) throw bufferChanged('into', message);
    const { offset, failures } = range;
    let placement: Placement = transfer.receive.into === undefined ? 'once' : 'cached';
    if (target.resizable || failures > 1) placement = 'staged';
    transfer.stride = Math.min(transfer.stride, link.chunks.chunkSize);
    const lease = link.memory.lease(
      'receive',
      target.bytes,
      offset,
      Math.min(range.length, transfer.stride),
      placement,
    );
    if (lease === undefined) return false;

    const { length } = lease;
    missing.pop();
    if (length < range.length) missing.push(after(range, length));
    transfer.grantsOut++;
    this.#bytesGranted += length;
    // Version 1 has no ids, so a notice finds the first grant that has none.
    const id = this.#session.terms.version < 2 ? 0 : this.#grantsMade++ % GRANT_IDS;
    this.#grants.push({
      id,
      transfer,
      range: head(range, length),
      lease,
      landed: undefined,
      notice: undefined,
    });
    link.chunks.receive(lease);
    this.#session.packets.outbox.writeControl({
      type: FrameType.grant,
      id,
      epoch: link.epoch,
      number: message.number,
      offset,
      length,
      failures,
    });
    return true;
  }

  #checkFirst(link: Link): void {
    const grant = this.#grants[0];
    if (grant?.notice === undefined || grant.landed === undefined) return;
    const { transfer, range, notice } = grant;
    if (notice.length < range.length) transfer.missing.push(after(range, notice.length));
    transfer.stride = Math.max(
      LEAST_STRIDE,
      2 * (notice.length < range.length ? notice.length : transfer.stride),
    );
    if (!transfer.target.intact)
      transfer.receive.cancellation ??= { reason: bufferChanged('into', transfer.message) };
    else if (notice.length > 0) this.#verify(link, grant, notice);
    this.#retire(grant);
    this.#checkFirst(link);
  }

  #verify(link: Link, { transfer, range, lease, landed }: Grant, notice: SentFrame): void {
    const { platform, terms, counters } = this.#session;
    const { target, message } = transfer;
    const { offset, damage } = range;
    const { length } = notice;
    if (lease.staging !== undefined) {
      target.bytes.set(lease.staging.subarray(0, length), offset);
      counters.bytesCopied += length;
    }
    if (damage !== undefined)
      damage.senderPaging ??= { boundary: notice.pageBoundary, pageSize: terms.peerPageSize };
    // This reads through the CPU's mapping of the buffer, so bytes that went to stale pages fail it.
    const whole =
      landed === length &&
      (!terms.verify ||
        platform.checksum(target.bytes, offset, offset + length, message.number, offset) === notice.checksum);
    if (!whole) {
      this.#repeat(link, transfer, head(range, length));
      return;
    }
    target.guardRange(offset, offset + length);
    transfer.verified += length;
    this.progress++;
    if (damage === undefined || (damage.remaining -= length) > 0) return;
    counters.repaired++;
    transfer.damages.delete(damage);
    damage.report(platform, target.bytes);
  }

  #repeat(link: Link, transfer: Transfer, range: Range): void {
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
    const damage = range.damage ?? new Damage(target.bytes, offset, length);
    transfer.damages.add(damage);
    transfer.missing.push({ offset, length, failures: failures + 1, damage });
    link.memory.forget(target.bytes);
  }

  #retire({ transfer, range, lease }: Grant): void {
    this.#grants.shift();
    this.#bytesGranted -= range.length;
    lease.release();
    transfer.grantsOut--;
    this.review(transfer);
  }
}
