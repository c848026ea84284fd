import { Buffer } from 'node:buffer';
import { RdmaError, messageOf, protocolError } from '../../api/errors.js';
import type { Message } from '../../api/types.js';
import type { Platform } from '../../common/platform.js';
import { MAX_TEXT, anyText, optional, parseJson, printableText, shape } from '../../common/schema.js';
import { ReplyStatus } from '../../wire/frames.js';
import { ByteList } from '../rendezvous/byte-list.js';

// What a reply holds: the bytes as they were when its handler returned, or why there are none.

/** A reply of up to this size is copied, so that its handler's buffer is free at once. */
export const MAX_COPIED_REPLY = 2 ** 20;
const MIN_COPY_ROOM = 4096;
const DIGEST_STEP = 2 ** 20;

/** Buffers for copies, by the power of two of their size. Reuse keeps them registered, until a collection takes them. */
let spare: WeakRef<Buffer[][]> | undefined;

function spareFor(size: number): { buffers: Buffer[]; room: number } {
  const power = Math.ceil(Math.log2(Math.max(size, MIN_COPY_ROOM)));
  let bySize = spare?.deref();
  if (bySize === undefined) spare = new WeakRef((bySize = []));
  return { buffers: (bySize[power] ??= []), room: 2 ** power };
}

export function sizeOf(views: readonly Uint8Array[]): number {
  return views.reduce((total, { length }) => total + length, 0);
}

/** A reply's bytes, safe from whatever its handler does next. */
export class ReplyCopy {
  readonly bytes: Buffer;
  readonly #buffer: Buffer;

  constructor(views: readonly Uint8Array[], size: number) {
    const { buffers, room } = spareFor(size);
    this.#buffer = buffers.pop() ?? Buffer.allocUnsafeSlow(room);
    this.bytes = this.#buffer.subarray(0, size);
    let at = 0;
    for (const view of views) {
      this.bytes.set(view, at);
      at += view.length;
    }
  }

  release(): void {
    spareFor(this.#buffer.length).buffers.push(this.#buffer);
  }
}

/**
 * The status of a reply that is too large to copy. Its chunks are hashed only as they leave, so this is what tells the
 * caller whether it has the bytes that the handler returned.
 */
export function digestedStatus(views: readonly Uint8Array[], platform: Platform): number {
  const list = new ByteList(views);
  let [digest, joined]: [bigint, Buffer?] = [0n];
  for (let at = 0; at < list.size; at += DIGEST_STEP) {
    const length = Math.min(DIGEST_STEP, list.size - at);
    const part = list.partAt(at);
    const inOnePart = at + length <= part.end;
    if (!inOnePart) list.read(at, (joined ??= Buffer.allocUnsafeSlow(DIGEST_STEP)).subarray(0, length));
    const start = inOnePart ? at - part.start : 0;
    digest ^= platform.checksum(inOnePart ? part.bytes : (joined as Buffer), start, start + length, 0, at);
  }
  return ReplyStatus.digested + Number(BigInt.asUintN(31, digest));
}

/** The bytes of a reply for a handler that threw. */
export function encodeFailure(error: unknown): Buffer {
  let failure;
  try {
    const { code } = Object(error) as { code?: unknown };
    const hasCode = typeof code === 'string' || typeof code === 'number';
    failure = {
      message: messageOf(error).slice(0, MAX_TEXT),
      code: hasCode ? String(code).slice(0, MAX_TEXT) : undefined,
    };
  } catch {
    failure = { message: 'The handler threw something that cannot be put into words.' };
  }
  return Buffer.from(JSON.stringify(failure));
}

const checkFailure = shape({ message: anyText, code: optional(printableText) });

/** Gives the bytes of the reply to a request of `size` bytes, or throws what it says instead. */
export function openReply({ tag, data }: Message, size: number, platform: Platform): Message['data'] {
  const digested = tag >= ReplyStatus.digested;
  if (tag === ReplyStatus.ok || (digested && tag === digestedStatus([data], platform))) return data;
  if (digested || tag === ReplyStatus.changed) {
    const text =
      "The peer's handler changed its reply before that had left. " +
      'It must await the request\'s "replied" before it uses a buffer of over 1 MiB again.';
    throw new RdmaError('ERR_RDMA_BUFFER_CHANGED', text);
  }
  if (tag === ReplyStatus.tooLarge) {
    const text = `The peer could not take a request of ${size} bytes. Raise its maxMessageSize, or send less.`;
    throw new RdmaError('ERR_RDMA_TOO_LARGE', text, { size });
  }
  if (tag === ReplyStatus.unstarted) {
    const text = 'The connection is closing, and no handler has seen this request. Make it again on another.';
    throw new RdmaError('ERR_RDMA_CLOSED', text, { retryable: true });
  }
  if (tag !== ReplyStatus.failed) throw protocolError(`it gave a reply the status ${tag}`);
  const { message, code } = checkFailure(parseJson(data), 'failed reply');
  const lines = message
    .split(/\r?\n/)
    .map((line) => printableText(line.replaceAll('\t', ' '), 'failed reply'));
  throw new RdmaError('ERR_RDMA_REMOTE', lines.join('\n'), { remoteCode: code });
}
