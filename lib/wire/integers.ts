import { protocolError } from '../errors.js';

// Little-endian. Buffer's own methods check their arguments and split a bigint by arithmetic,
// which costs more than all the rest of a frame.

const scratch = new DataView(new ArrayBuffer(8));

export function writeUint32(target: Uint8Array, at: number, value: number): void {
  target[at] = value;
  target[at + 1] = value >>> 8;
  target[at + 2] = value >>> 16;
  target[at + 3] = value >>> 24;
}

export function readUint32(source: Uint8Array, at: number): number {
  return (
    ((source[at] ?? 0) |
      ((source[at + 1] ?? 0) << 8) |
      ((source[at + 2] ?? 0) << 16) |
      ((source[at + 3] ?? 0) << 24)) >>>
    0
  );
}

export function writeUint53(target: Uint8Array, at: number, value: number): void {
  writeUint32(target, at, value >>> 0);
  writeUint32(target, at + 4, value < 2 ** 32 ? 0 : Math.floor(value / 2 ** 32));
}

export function readUint53(source: Uint8Array, at: number): number {
  const high = readUint32(source, at + 4);
  if (high === 0) return readUint32(source, at);
  if (high >= 2 ** 21) throw protocolError('it sent a number above 2^53');
  return high * 2 ** 32 + readUint32(source, at);
}

export function writeUint64(target: Uint8Array, at: number, value: bigint): void {
  scratch.setBigUint64(0, value, true);
  writeUint32(target, at, scratch.getUint32(0, true));
  writeUint32(target, at + 4, scratch.getUint32(4, true));
}

export function readUint64(source: Uint8Array, at: number): bigint {
  scratch.setUint32(0, readUint32(source, at), true);
  scratch.setUint32(4, readUint32(source, at + 4), true);
  return scratch.getBigUint64(0, true);
}
