import { protocolError } from '../api/errors.js';
import type { Span } from './span.js';

// The frames of docs/internals/protocol.md. Only this file knows where their fields lie.

export const FrameType = {
  eager: 1,
  announce: 2,
  grant: 3,
  sent: 4,
  done: 5,
  dropped: 6,
  withdraw: 7,
  window: 8,
  ping: 9,
  closing: 10,
  end: 11,
  addressed: 12,
  cancel: 13,
  recall: 14,
  revoke: 15,
} as const;
type Type = typeof FrameType;

/** Traffic on one channel never waits for another's. */
export const Channel = {
  messages: 0,
  requests: 1,
  /** The library's own requests, about exposed memory. */
  exposures: 2,
  replies: 3,
} as const;
export type Channel = (typeof Channel)[keyof typeof Channel];
export type RequestChannel = typeof Channel.requests | typeof Channel.exposures;

/** A reply's tag. */
export const ReplyStatus = {
  ok: 0,
  /** The bytes are JSON with the error's `message` and `code`. */
  failed: 1,
  tooLarge: 2,
  /** No handler has seen the request, and none will. */
  unstarted: 3,
  /** The reply's buffer was changed before it had left. */
  changed: 4,
  /** This and any higher tag is `ok`. The rest of it is the digest of the reply as its handler returned it. */
  digested: 2 ** 31,
} as const;
/** The most bytes that a reply which has failed may carry. */
export const MAX_FAILURE_SIZE = 16 * 1024;

export function isSuccess(status: number): boolean {
  return status === ReplyStatus.ok || status >= ReplyStatus.digested;
}

/** Requests are numbered modulo this. */
export const REQUEST_IDS = 2 ** 30;

export const EAGER_HEADER_SIZE = 8;
/** A small request or reply also names its channel and its id. */
export const ADDRESSED_HEADER_SIZE = 16;
export const PROTOCOL_FRAME_SIZE = 32;
/** What each message costs in the window beyond its payload, so that empty ones count too. */
export const MESSAGE_OVERHEAD = 128;
/** What a large message counts as its payload there, for the record that its receiver keeps. */
export const ANNOUNCEMENT_SIZE = 128;
/** The most grants that may be outstanding. */
export const MAX_GRANTS = 64;

/** A large message is ready to be sent. */
export interface AnnounceFrame {
  type: Type['announce'];
  channel: Channel;
  /** The request that it makes or answers. */
  id: number;
  number: number;
  tag: number;
  size: number;
}

/** The receiver is ready for one range of a large message. */
export interface GrantFrame {
  type: Type['grant'];
  /** Whether it is for a message that the receiver has not heard of yet, which may be shorter. */
  standing: boolean;
  epoch: number;
  number: number;
  offset: number;
  length: number;
  /** How many times this range has failed verification. */
  failures: number;
}

/** The notice of a chunk, which says what should have landed in the oldest grant that has had none. */
export interface SentFrame {
  type: Type['sent'];
  epoch: number;
  length: number;
  /** After a failure, an offset in the message at which one of the sender's pages begins. */
  pageBoundary: number;
  checksum: bigint;
}

/** The receiver has freed this much of a channel's window, in all. */
export interface WindowFrame {
  type: Type['window'];
  channel: Channel;
  freed: number;
}

/** Every frame but a small message. */
export type ProtocolFrame =
  | AnnounceFrame
  | GrantFrame
  | SentFrame
  | { type: Type['done' | 'withdraw']; number: number }
  | { type: Type['dropped']; number: number; closing: boolean }
  | WindowFrame
  | { type: Type['cancel']; channel: Channel; id: number }
  /** Its sender drops the messages that end after position `taken` in the stream. */
  | { type: Type['closing']; taken: number }
  | { type: Type['ping' | 'end' | 'recall' | 'revoke'] };

/** Frames begin at multiples of 8 bytes. */
export function padded(length: number): number {
  return (length + 7) & ~7;
}

export function eagerHeaderSize(channel: Channel): number {
  return channel === Channel.messages ? EAGER_HEADER_SIZE : ADDRESSED_HEADER_SIZE;
}

export function writeEagerHeader(
  { view }: Span,
  at: number,
  channel: Channel,
  tag: number,
  id: number,
  size: number,
): void {
  view.setUint32(
    at,
    size * 256 + (channel === Channel.messages ? FrameType.eager : FrameType.addressed),
    true,
  );
  view.setUint32(at + 4, tag, true);
  if (channel === Channel.messages) return;
  view.setUint32(at + 8, id, true);
  view.setUint32(at + 12, channel, true);
}

function checkChannel(channel: number, least: Channel = Channel.messages): Channel {
  if (channel < least || channel > Channel.replies) throw protocolError(`it used channel ${channel}`);
  return channel as Channel;
}

export function eagerChannelAt({ view }: Span, at: number): Channel {
  return checkChannel(view.getUint32(at + 12, true), Channel.requests);
}

export function eagerIdAt({ view }: Span, at: number): number {
  return view.getUint32(at + 8, true);
}

export function frameTypeAt({ view }: Span, at: number): number {
  return view.getUint8(at);
}

export function eagerSizeAt({ view }: Span, at: number): number {
  return view.getUint32(at, true) >>> 8;
}

export function eagerTagAt({ view }: Span, at: number): number {
  return view.getUint32(at + 4, true);
}

export function writeProtocolFrame(span: Span, at: number, frame: ProtocolFrame): void {
  const { view } = span;
  for (let word = 0; word < PROTOCOL_FRAME_SIZE; word += 8) view.setFloat64(at + word, 0, true);
  const { type } = frame;
  // Bytes 1 to 3, which share a word with the type.
  let rest = 0;
  switch (type) {
    case FrameType.announce:
      rest = frame.channel;
      view.setUint32(at + 24, frame.id, true);
      view.setUint32(at + 4, frame.tag, true);
      span.setUint53(at + 8, frame.number);
      span.setUint53(at + 16, frame.size);
      break;
    case FrameType.grant:
      rest = frame.failures | (frame.standing ? 1 << 8 : 0);
      view.setUint32(at + 4, frame.length, true);
      span.setUint53(at + 8, frame.number);
      span.setUint53(at + 16, frame.offset);
      span.setUint53(at + 24, frame.epoch);
      break;
    case FrameType.sent:
      view.setUint32(at + 4, frame.length, true);
      span.setUint53(at + 8, frame.epoch);
      span.setUint53(at + 16, frame.pageBoundary);
      view.setBigUint64(at + 24, frame.checksum, true);
      break;
    case FrameType.dropped:
      rest = Number(frame.closing);
      span.setUint53(at + 8, frame.number);
      break;
    case FrameType.done:
    case FrameType.withdraw:
      span.setUint53(at + 8, frame.number);
      break;
    case FrameType.window:
      rest = frame.channel;
      span.setUint53(at + 8, frame.freed);
      break;
    case FrameType.cancel:
      rest = frame.channel;
      view.setUint32(at + 4, frame.id, true);
      break;
    case FrameType.closing:
      span.setUint53(at + 8, frame.taken);
      break;
  }
  view.setInt32(at, type | (rest << 8), true);
}

export function readProtocolFrame(span: Span, at: number): ProtocolFrame {
  const { view } = span;
  const type = view.getUint8(at);
  switch (type) {
    case FrameType.announce:
      return {
        type,
        channel: checkChannel(view.getUint8(at + 1)),
        id: view.getUint32(at + 24, true),
        tag: view.getUint32(at + 4, true),
        number: span.getUint53(at + 8),
        size: span.getUint53(at + 16),
      };
    case FrameType.grant:
      return {
        type,
        failures: view.getUint8(at + 1),
        standing: view.getUint8(at + 2) === 1,
        length: view.getUint32(at + 4, true),
        number: span.getUint53(at + 8),
        offset: span.getUint53(at + 16),
        epoch: span.getUint53(at + 24),
      };
    case FrameType.sent:
      return {
        type,
        length: view.getUint32(at + 4, true),
        epoch: span.getUint53(at + 8),
        pageBoundary: span.getUint53(at + 16),
        checksum: view.getBigUint64(at + 24, true),
      };
    case FrameType.dropped:
      return { type, closing: view.getUint8(at + 1) === 1, number: span.getUint53(at + 8) };
    case FrameType.done:
    case FrameType.withdraw:
      return { type, number: span.getUint53(at + 8) };
    case FrameType.window:
      return { type, channel: checkChannel(view.getUint8(at + 1)), freed: span.getPosition(at + 8) };
    case FrameType.cancel:
      return {
        type,
        channel: checkChannel(view.getUint8(at + 1), Channel.requests),
        id: view.getUint32(at + 4, true),
      };
    case FrameType.closing:
      return { type, taken: span.getUint53(at + 8) };
    case FrameType.ping:
    case FrameType.end:
    case FrameType.recall:
    case FrameType.revoke:
      return { type };
    default:
      throw protocolError(`it sent a frame of unknown type ${type}`);
  }
}
