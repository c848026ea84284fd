import type { Span } from './span.js';

/** Where a packet's fields lie. Its share of the stream of frames follows them. */
export const PacketHeader = { checksum: 0, acknowledged: 8, credits: 16, size: 24 } as const;

export interface Hasher {
  /** XXH3-64 of `bytes[start, end)`, seeded with `number` and `offset`. */
  checksum(bytes: Uint8Array, start: number, end: number, number: number, offset: number): bigint;
}

/** Writes the checksum of a packet that begins at `position` in the stream. */
export function sealPacket(hasher: Hasher, packet: Span, length: number, epoch: number, position: number) {
  const sum = hasher.checksum(packet.bytes, PacketHeader.acknowledged, length, epoch, position);
  packet.view.setBigUint64(PacketHeader.checksum, sum, true);
}

export function isIntact(hasher: Hasher, packet: Span, length: number, epoch: number, position: number) {
  const sum = hasher.checksum(packet.bytes, PacketHeader.acknowledged, length, epoch, position);
  return sum === packet.view.getBigUint64(PacketHeader.checksum, true);
}
