import { Buffer } from 'node:buffer';
import { NumberMap } from '../../common/number-map.js';
import { bufferChanged } from '../../common/watched-bytes.js';
import { protocolError } from '../../api/errors.js';
import { Channel, FrameType, type AnnounceFrame } from '../../wire/frames.js';
import { watchAbort } from '../aborts.js';
import type { Link } from '../link.js';
import type { Receive, Received } from '../matching/receive.js';
import type { SessionState } from '../session-state.js';
import { ByteList } from './byte-list.js';
import { ChunkReceiver, type ChunkReceiverOwner } from './chunk-receiver.js';
import { Transfer } from './transfer.js';

const MAX_FREE = 64;
/** A standing grant is revoked once it has lain unused for this many milliseconds, so that its memory can go. */
export const STANDING_TIME = 300;

/** Whoever pairs messages with receives. */
export interface IncomingOwner {
  transferred(receive: Receive, message: Received, size: number): void;
  /** The receive was cancelled, or its message withdrawn. The link has let go of its buffer. */
  released(receive: Receive): void;
}

/** Sees the peer's large messages through the states of `Transfer`, and gives each its verdict. */
export class Incoming implements ChunkReceiverOwner {
  readonly chunks: ChunkReceiver;
  /** Those that the sender has had no verdict on. */
  readonly undecided = new NumberMap<Transfer>();
  /** The size of the messages that have been taken in ahead of their receives. */
  bytesAhead = 0;
  readonly #session: SessionState;
  readonly #owner: IncomingOwner;
  readonly #free: Transfer[] = [];
  #nextNumber = 0;
  /** The size of the last message's block, and whether a standing grant of that size is due. */
  #blockSize = 0;
  #standingDue = false;
  #stopRevoking: (() => void) | undefined;

  constructor(session: SessionState, owner: IncomingOwner) {
    this.#session = session;
    this.#owner = owner;
    this.chunks = new ChunkReceiver(session, this);
  }

  /** The application's messages that nobody has asked for, the oldest first. */
  get announcements(): Transfer[] {
    if (this.undecided.size === 0) return [];
    return [...this.undecided.values()].filter(
      ({ state, channel }) => state === 'announced' && channel === Channel.messages,
    );
  }

  announced({ channel, number, tag, size, id }: AnnounceFrame): Transfer {
    if (number !== this.#nextNumber++ || size === 0)
      throw protocolError(`it announced message ${number}, of ${size} bytes, out of turn`);
    const transfer = this.#free.pop() ?? new Transfer();
    transfer.state = 'announced';
    transfer.channel = channel;
    transfer.number = number;
    transfer.tag = tag;
    transfer.size = size;
    transfer.id = channel === Channel.messages ? -1 : id;
    transfer.round = this.#session.intake.round;
    transfer.verified = 0;
    this.undecided.set(number, transfer);
    this.chunks.announced(transfer);
    return transfer;
  }

  /** The message that the peer has withdrawn, unless it has had its verdict. */
  withdrawn(number: number): Transfer | undefined {
    if (number >= this.#nextNumber)
      throw protocolError(`it withdrew message ${number}, which it never announced`);
    return this.undecided.get(number);
  }

  /** Finds a message its memory, unless it has some. Throws if there is none. */
  prepare(transfer: Transfer, into: Receive['into']): void {
    if (transfer.target !== undefined) return;
    if (into === undefined) {
      transfer.block = this.#session.blocks.take(transfer.size);
      transfer.target = transfer.block?.target ?? new ByteList([Buffer.allocUnsafeSlow(transfer.size)]);
    } else {
      transfer.target = into instanceof ByteList ? into : new ByteList([into]);
      transfer.borrowed = true;
    }
  }

  /** Gives a prepared message to its receive. */
  start(transfer: Transfer, receive: Receive): void {
    if (transfer.ahead) this.#forgetAhead(transfer);
    transfer.receive = receive;
    receive.number = transfer.number;
    transfer.state = 'moving';
    this.review(transfer);
  }

  /** As `IntakeMember` describes. */
  takeAhead(room: number, largest: number): number {
    const before = room;
    for (const transfer of this.announcements) {
      if (transfer.size > Math.min(room, largest)) continue;
      try {
        this.prepare(transfer, undefined);
      } catch {
        // Its own receive will meet the shortage, and can report it.
        continue;
      }
      room -= transfer.size;
      this.bytesAhead += transfer.size;
      transfer.ahead = true;
      transfer.state = 'moving';
      this.review(transfer);
    }
    if (room < before) this.#session.advance();
    return room;
  }

  /** Drops a message that is in no inbox. Its receive, if it has one, is released when that is safe. */
  stop(transfer: Transfer): void {
    if (transfer.ahead) this.#forgetAhead(transfer);
    transfer.state = 'stopping';
    this.review(transfer);
  }

  /** For a receive that has been cancelled while its message is on the way. */
  abort(receive: Receive): void {
    const transfer = this.undecided.get(receive.number) as Transfer;
    receive.stopWatching?.();
    receive.stopWatching = watchAbort(this.#session, () => transfer.buffersOut > 0);
    this.stop(transfer);
  }

  fail(transfer: Transfer, reason: unknown): void {
    // Only the application's own buffer can be at fault, so anything else ends the connection.
    if (transfer.receive === undefined) throw reason;
    transfer.receive.cancellation ??= { reason };
    this.stop(transfer);
  }

  /** Takes the step that a change has made possible. */
  review(transfer: Transfer): void {
    this.chunks.schedule(transfer);
    const { state, receive, chunksOut } = transfer;
    if (state === 'moving' && transfer.verified === transfer.size) return this.#complete(transfer);
    if (state !== 'stopping' || transfer.buffersOut > 0) return;
    // A cancelled receive need not wait for chunks that land in memory of the library's own.
    if (chunksOut > 0 && receive?.cancellation === undefined) return;
    this.#reportDamage(transfer);
    transfer.receive = undefined;
    if (chunksOut === 0) {
      this.#decide(transfer, false);
      this.#recycle(transfer);
    }
    if (receive === undefined) return;
    receive.number = -1;
    this.#owner.released(receive);
  }

  pump(link: Link): void {
    this.chunks.grant(link);
    if (!this.#standingDue) return;
    this.#standingDue = false;
    if (this.undecided.size > 0 || this.#session.closing.refusal !== undefined) return;
    try {
      this.chunks.grantStanding(link, this.#nextNumber, this.#blockSize);
    } catch {
      // The message itself will meet the shortage, and can report it.
      return;
    }
    this.#stopRevoking ??= this.#revokeWhenIdle();
  }

  /** The link is gone for good, and its chunks with it. */
  abandon(reason: unknown): void {
    this.#stopRevoking?.();
    for (const transfer of this.undecided.values()) {
      this.undecided.delete(transfer.number);
      if (transfer.receive !== undefined) {
        this.fail(transfer, reason);
        continue;
      }
      if (transfer.ahead) this.#forgetAhead(transfer);
      transfer.state = 'lost';
      this.chunks.schedule(transfer);
      this.#reportDamage(transfer);
      this.#dropTarget(transfer);
    }
  }

  #complete(transfer: Transfer): void {
    const { receive, block, size, borrowed } = transfer;
    const target = transfer.target as ByteList;
    // The parts that were filled first may have gone since.
    if (receive !== undefined && !(receive.intact && (!borrowed || target.intact)))
      return this.fail(transfer, bufferChanged('into', transfer));
    this.#decide(transfer, true);

    // Programs mostly send messages of one size, and receive them in one way.
    const blockSize = block === undefined || receive?.into !== undefined ? 0 : block.bytes.length;
    this.#standingDue = blockSize > 0 && blockSize === this.#blockSize;
    this.#blockSize = blockSize;
    let { bytes } = target.partAt(0);
    if (block !== undefined && blockSize > 0) {
      transfer.block = undefined;
      bytes = this.#session.blocks.lend(block, size);
    }
    if (receive === undefined) {
      transfer.state = 'whole';
      transfer.target = new ByteList([bytes]);
      return;
    }
    const message = receive.resultOf(transfer, borrowed ? undefined : bytes);
    receive.number = -1;
    this.#recycle(transfer);
    this.#owner.transferred(receive, message, size);
  }

  /** Gives the sender its verdict, once. */
  #decide({ number }: Transfer, done: boolean): void {
    if (!this.undecided.delete(number)) return;
    const { packets, closing } = this.#session;
    if (done) packets.outbox.writeFrame({ type: FrameType.done, number });
    else packets.outbox.writeFrame({ type: FrameType.dropped, number, closing: closing.declining });
  }

  #forgetAhead(transfer: Transfer): void {
    transfer.ahead = false;
    this.bytesAhead -= transfer.size;
    this.#session.intake.lookSoon();
  }

  #reportDamage(transfer: Transfer): void {
    for (const damage of transfer.damages ?? []) damage.report(this.#session.platform);
    transfer.damages = undefined;
  }

  #dropTarget(transfer: Transfer): void {
    if (transfer.block !== undefined) this.#session.blocks.giveBack(transfer.block);
    transfer.block = transfer.target = undefined;
  }

  /** What its inbox knows it by stays valid until the next announcement. */
  #recycle(transfer: Transfer): void {
    this.#dropTarget(transfer);
    transfer.state = 'free';
    transfer.receive = transfer.damages = undefined;
    transfer.borrowed = false;
    if (transfer.missing.length > 0) transfer.missing.length = 0;
    if (this.#free.length < MAX_FREE) this.#free.push(transfer);
  }

  #revokeWhenIdle(): () => void {
    const number = this.#nextNumber;
    return this.#session.clock.after(STANDING_TIME, () => {
      const idle = number === this.#nextNumber;
      this.#stopRevoking = idle ? undefined : this.#revokeWhenIdle();
      if (!idle || this.chunks.standing === undefined) return;
      this.#session.packets.outbox.writeFrame({ type: FrameType.revoke });
      this.#session.advance();
    });
  }
}
