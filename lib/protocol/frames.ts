import { protocolError } from '../errors.js';

// docs/protocol.md gives the meaning of each frame's fields.
export const Frame = {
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
} as const;

export const EAGER_HEADER_SIZE = 8;
export const CONTROL_FRAME_SIZE = 32;

/** What each message costs in the window beyond its payload, so that empty ones count too. */
export const MESSAGE_OVERHEAD = 128;
/** The most grants that may be outstanding. */
export const MAX_GRANTS = 64;

export interface ControlFrame {
  type: number;
  flags?: number;
  value?: number;
  first?: number;
  second?: number;
  third?: bigint;
}

export function padded(length: number): number {
  return (length + 7) & ~7;
}

export function writeUint53(target: Buffer, value: number, at: number): void {
  target.writeUInt32LE(value >>> 0, at);
  target.writeUInt32LE(Math.floor(value / 2 ** 32), at + 4);
}

export function readUint53(source: Buffer, at: number): number {
  const high = source.readUInt32LE(at + 4);
  if (high >= 2 ** 21) throw protocolError('it sent a number above 2^53');
  return high * 2 ** 32 + source.readUInt32LE(at);
}

export function writeEagerHeader(target: Buffer, at: number, tag: number, size: number): void {
  target.writeUInt32LE(size * 256 + Frame.eager, at);
  target.writeUInt32LE(tag, at + 4);
}

export function writeControlFrame(target: Buffer, at: number, frame: ControlFrame): void {
  target.writeUInt32LE((frame.flags ?? 0) * 256 + frame.type, at);
  target.writeUInt32LE(frame.value ?? 0, at + 4);
  writeUint53(target, frame.first ?? 0, at + 8);
  writeUint53(target, frame.second ?? 0, at + 16);
  target.writeBigUInt64LE(frame.third ?? 0n, at + 24);
}

export function readControlFrame(source: Buffer, at: number): Required<ControlFrame> {
  return {
    type: source.readUInt8(at),
    flags: source.readUInt32LE(at) >>> 8,
    value: source.readUInt32LE(at + 4),
    first: readUint53(source, at + 8),
    second: readUint53(source, at + 16),
    third: source.readBigUInt64LE(at + 24),
  };
}
