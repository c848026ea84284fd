import { protocolError } from '../../errors.js';
import type { Direction, Lease, Link, LinkListener } from '../../protocol/link.js';
import { RecordKind } from '../../wire/records.js';
import { MAX_DATA_RECORD, type ControlSocket } from '../../control/control-socket.js';

interface StagedLease extends Lease {
  readonly staging: Buffer;
}

/** Carries the protocol on the TCP socket. Every chunk is copied, because a socket cannot give a buffer back early. */
export class TcpLink implements Link {
  readonly epoch: number;
  readonly packetSize = 16 * 1024;
  readonly slots = 64;
  readonly peerSlots = 64;
  readonly chunkSize = MAX_DATA_RECORD;
  readonly depth = 16;
  readonly #channel: ControlSocket;
  readonly #packet = Buffer.allocUnsafeSlow(this.packetSize);
  readonly #granted: StagedLease[] = [];
  #listener: LinkListener | undefined;

  constructor(epoch: number, channel: ControlSocket, listener: LinkListener) {
    this.epoch = epoch;
    this.#channel = channel;
    this.#listener = listener;
  }

  nextPacket(): Buffer {
    return this.#packet;
  }

  sendPacket(length: number): void {
    this.#channel.write(RecordKind.packet, Buffer.from(this.#packet.subarray(0, length)));
  }

  readonly reuseSlots = nothingToDo;

  lease(_direction: Direction, _bytes: Uint8Array, _offset: number, length: number): StagedLease {
    return { length, staging: Buffer.allocUnsafe(length), release: nothingToDo };
  }

  readonly forget = nothingToDo;

  sendChunk(lease: StagedLease | undefined): void {
    this.#channel.write(RecordKind.chunk, lease?.staging ?? Buffer.alloc(0), () => {
      this.#listener?.chunkSent();
      this.#listener?.batchEnded();
    });
  }

  receiveChunk(lease: StagedLease): void {
    this.#granted.push(lease);
  }

  recordArrived(kind: number, body: Buffer): void {
    if (kind === RecordKind.packet) {
      this.#listener?.packetArrived(body, body.length);
      return;
    }
    const lease = this.#granted.shift();
    if (lease === undefined || body.length > lease.length)
      throw protocolError('it sent a chunk that was not granted');
    lease.staging.set(body);
    this.#listener?.chunkArrived(body.length);
  }

  close(): void {
    this.#listener = undefined;
  }
}

/** Nothing is registered, so there is nothing to post, to release or to distrust. */
function nothingToDo(): void {
  return;
}
