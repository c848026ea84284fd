import type { Platform } from '../common/platform.js';
import type { Span } from './span.js';

/** Where a packet's fields lie. Its share of the stream of frames follows them. */
export const PacketHeader = { checksum: 0, acknowledged: 8, credits: 16, size: 24 } as const;

/** Writes the checksum of a packet that begins at `position` in the stream. */
export function addPacketChecksum(
  platform: Platform,
  packet: Span,
  length: number,
  epoch: number,
  position: number,
) {
  const sum = platform.checksum(packet.bytes, PacketHeader.acknowledged, length, epoch, position);
  packet.view.setBigUint64(PacketHeader.checksum, sum, true);
}

export function isIntact(platform: Platform, packet: Span, length: number, epoch: number, position: number) {
  const sum = platform.checksum(packet.bytes, PacketHeader.acknowledged, length, epoch, position);
  return sum === packet.view.getBigUint64(PacketHeader.checksum, true);
}
