import { readUint32, readUint53, readUint64, writeUint32, writeUint53, writeUint64 } from './integers.js';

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

export function writeEagerHeader(target: Buffer, at: number, tag: number, size: number): void {
  writeUint32(target, at, size * 256 + Frame.eager);
  writeUint32(target, at + 4, tag);
}

export function writeControlFrame(target: Buffer, at: number, frame: ControlFrame): void {
  writeUint32(target, at, (frame.flags ?? 0) * 256 + frame.type);
  writeUint32(target, at + 4, frame.value ?? 0);
  writeUint53(target, at + 8, frame.first ?? 0);
  writeUint53(target, at + 16, frame.second ?? 0);
  writeUint64(target, at + 24, frame.third ?? 0n);
}

export function readControlFrame(source: Buffer, at: number): Required<ControlFrame> {
  return {
    type: readUint32(source, at) & 0xff,
    flags: readUint32(source, at) >>> 8,
    value: readUint32(source, at + 4),
    first: readUint53(source, at + 8),
    second: readUint53(source, at + 16),
    third: readUint64(source, at + 24),
  };
}
