import { RdmaError, protocolError } from '../../errors.js';
import { List } from '../../common/list.js';
import { Damage } from './damage.js';
import { Frame } from '../../wire/frames.js';
import type { Lease, Link, Placement } from '../link.js';
import { after, head, type Range, type Transfer } from './transfer.js';
import { bufferChanged } from '../../common/watched-bytes.js';
import type { Wiring } from '../wiring.js';

export const MAX_REPEATS = 3;
/** Full chunks granted at a time: enough to cover a round trip, without pinning more than that needs. */
const PIPELINE = 4;
const LEAST_STRIDE = 16 * 1024;

export interface ChunkNotice {
  length: number;
  pageBoundary: number;
  checksum: bigint;
}

interface Grant {
  readonly transfer: Transfer;
  readonly range: Range;
  readonly lease: Lease;
  // The chunk and the sender's notice of it travel on different lanes, so either may come first.
  landed: number | undefined;
  notice: ChunkNotice | undefined;
}

/** Grants the chunks of matched messages, verifies what lands, and asks again for what is short or damaged. */
export class ChunkReceiver {
  progress = 0;
  readonly #wiring: Wiring;
  readonly #finished: (transfer: Transfer) => void;
  readonly #wanting = new List<Transfer>();
  readonly #grants: Grant[] = [];
  #bytesGranted = 0;

  /** `finished` is called once the link no longer touches a transfer that is whole or stopping. */
  constructor(wiring: Wiring, finished: (transfer: Transfer) => void) {
    this.#wiring = wiring;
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
      for (const damage of transfer.damages) damage.report(this.#wiring.platform, transfer.target.bytes);
    }
    this.#finished(transfer);
  }

  pump(link: Link): void {
    for (let transfer = this.#wanting.first; transfer !== undefined; transfer = this.#wanting.first) {
      if (this.#grants.length >= link.depth || this.#bytesGranted >= PIPELINE * link.chunkSize) return;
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

  noticed(link: Link, notice: ChunkNotice): void {
    const grant = this.#grants.find((each) => each.notice === undefined);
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
    transfer.stride = Math.min(transfer.stride, link.chunkSize);
    const lease = link.lease(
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
    this.#grants.push({ transfer, range: head(range, length), lease, landed: undefined, notice: undefined });
    link.receiveChunk(lease);
    this.#wiring.channel.outbox.writeControl({
      type: Frame.grant,
      flags: failures,
      value: length,
      first: message.number,
      second: offset,
      third: BigInt(link.epoch),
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
  }

  #verify(link: Link, { transfer, range, lease, landed }: Grant, notice: ChunkNotice): void {
    const { platform, terms, counters } = this.#wiring;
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
    target.rely(offset, offset + length);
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
    this.#wiring.counters.mismatches++;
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
    link.forget(target.bytes);
  }

  #retire({ transfer, range, lease }: Grant): void {
    this.#grants.shift();
    this.#bytesGranted -= range.length;
    lease.release();
    transfer.grantsOut--;
    this.review(transfer);
  }
}
