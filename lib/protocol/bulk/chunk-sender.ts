import { protocolError } from '../../errors.js';
import { toPageBoundary } from './damage.js';
import { FrameType, MAX_GRANTS, type GrantFrame } from '../../wire/frames.js';
import type { Lease, Link } from '../link.js';
import type { Send } from '../operations.js';
import { copyRun } from './source.js';
import { bufferChanged } from '../../common/watched-bytes.js';
import type { SessionState } from '../session-state.js';

export interface ChunkSenderOwner {
  withdraw(send: Send, reason: unknown): void;
  /** One fewer of the send's chunks is in flight. */
  chunkLeft(send: Send): void;
}

/** Answers the peer's grants, in order, each with one chunk and its checksum. */
export class ChunkSender {
  progress = 0;
  readonly #session: SessionState;
  readonly #owner: ChunkSenderOwner;
  readonly #grants: { send: Send; frame: GrantFrame }[] = [];
  readonly #inFlight: { send: Send; lease: Lease | undefined }[] = [];

  constructor(session: SessionState, owner: ChunkSenderOwner) {
    this.#session = session;
    this.#owner = owner;
  }

  get quiet(): boolean {
    return this.#inFlight.length === 0;
  }

  owes(send: Send): boolean {
    return this.#grants.some((grant) => grant.send === send);
  }

  granted(send: Send, frame: GrantFrame): void {
    const { offset, length } = frame;
    if (length === 0 || offset + length > send.size) {
      throw protocolError(`it asked for ${length} bytes at ${offset} of a message of ${send.size}`);
    }
    if (this.#grants.push({ send, frame }) > MAX_GRANTS)
      throw protocolError(`it has more than ${MAX_GRANTS} grants out`);
  }

  pump(link: Link): void {
    for (let grant = this.#grants[0]; grant !== undefined; grant = this.#grants[0]) {
      if (this.#inFlight.length >= link.chunks.depth || !this.#answer(link, grant.send, grant.frame)) return;
      this.#grants.shift();
    }
  }

  chunkSent(): void {
    this.progress++;
    this.#retireFirst();
  }

  /** The link is gone, and its grants with it. */
  reset(): void {
    this.#grants.length = 0;
    while (!this.quiet) this.#retireFirst();
  }

  #retireFirst(): void {
    const chunk = this.#inFlight.shift();
    if (chunk === undefined) return;
    chunk.lease?.release();
    chunk.send.chunksInFlight--;
    this.#owner.chunkLeft(chunk.send);
  }

  #answer(link: Link, send: Send, { id, offset, length, failures }: GrantFrame): boolean {
    const { packets, platform, terms, counters } = this.#session;
    const run = send.source.run(offset, Math.min(length, link.chunks.chunkSize));
    if (!run.every((part) => part.intact)) this.#owner.withdraw(send, bufferChanged('data', send));
    const [part] = run;
    if (send.withdrawal !== undefined || part === undefined) {
      this.#post(link, send, undefined);
      packets.outbox.writeControl({
        type: FrameType.sent,
        grantId: id,
        epoch: link.epoch,
        length: 0,
        pageBoundary: 0,
        checksum: 0n,
      });
      return true;
    }

    const start = offset - part.start;
    const wanted = Math.min(length, link.chunks.chunkSize, (run.at(-1) ?? part).end - offset);
    if (failures > 0) link.memory.forget(part.bytes);
    // Where a fresh registration has not helped, copying avoids registration altogether.
    const lease = link.memory.lease(
      'send',
      part.bytes,
      start,
      wanted,
      part.mustBeCopied || failures > 1 ? 'staged' : 'cached',
    );
    if (lease === undefined) return false;
    const { staging } = lease;
    if (staging !== undefined) {
      copyRun(run, offset, staging);
      counters.bytesCopied += lease.length;
    }
    this.#post(link, send, lease);

    // The adapter is already moving the chunk while the checksum is computed.
    const [bytes, from] = staging !== undefined && run.length > 1 ? [staging, 0] : [part.bytes, start];
    packets.outbox.writeControl({
      type: FrameType.sent,
      grantId: id,
      epoch: link.epoch,
      length: lease.length,
      pageBoundary: failures > 0 ? offset + toPageBoundary(platform, part.bytes, start) : 0,
      checksum: terms.verify ? platform.checksum(bytes, from, from + lease.length, send.number, offset) : 0n,
    });
    return true;
  }

  #post(link: Link, send: Send, lease: Lease | undefined): void {
    send.chunksInFlight++;
    send.bytesPosted += lease?.length ?? 0;
    this.#inFlight.push({ send, lease });
    link.chunks.send(lease);
  }
}
