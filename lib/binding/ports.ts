import type { DeviceDetails, NativeDevice, PortDetails } from './addon.js';

// What a device's raw attributes mean.

/** The bit of a partition key that marks a full member. Two limited members cannot reach each other. */
export const FULL_MEMBER = 0x8000;

/** Each entry costs a command to the adapter's firmware, and subnet managers fill the table from its start. */
const LONGEST_GAP = 8;

/** Gb/s, by the codes of `ibv_port_attr`. */
const SPEEDS: Record<number, number> = { 1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100 };
const WIDTHS: Record<number, number> = { 1: 1, 2: 4, 4: 8, 8: 12, 16: 2 };

/**
 * Faster ports give this code too. Their own is in `active_speed_ex`, which the oldest libibverbs and its headers lack,
 * so their rate is read from sysfs.
 */
export const MAX_SPEED_CODE = 128;

/** An entry of an InfiniBand port's partition table. */
export interface Partition {
  index: number;
  /** With its `FULL_MEMBER` bit. */
  key: number;
}

/** A device's attributes, without its unused InfiniBand GIDs: the kernel lists those as the prefix and a GUID of zero. */
export function queryDevice(device: NativeDevice): DeviceDetails {
  const details = device.query();
  for (const port of details.ports)
    port.gids = port.gids.filter(({ type, gid }) => type !== 'ib' || !gid.endsWith(':0000:0000:0000:0000'));
  return details;
}

/** In Gb/s, or 0 if the driver does not say. */
export function rateOf(port: PortDetails & { listedRate?: number | undefined }): number {
  return port.listedRate ?? (SPEEDS[port.speedCode] ?? 0) * (WIDTHS[port.widthCode] ?? 0);
}

/** The partitions that a port is in, or only the `wanted` one. RoCE has none. */
export function readPartitions(device: NativeDevice, port: PortDetails, wanted?: number): Partition[] {
  const partitions: Partition[] = [];
  const length = port.linkLayer === 'infiniband' ? port.partitionTableLength : 0;
  for (let index = 0, gap = 0; index < length && (gap < LONGEST_GAP || wanted !== undefined); index++) {
    const key = device.partitionKey(port.number, index);
    const partition = key & ~FULL_MEMBER;
    gap = partition === 0 ? gap + 1 : 0;
    if (wanted === undefined ? partition === 0 : partition !== wanted) continue;
    // A port can be both a limited and a full member.
    if (wanted !== undefined && key >= FULL_MEMBER) return [{ index, key }];
    partitions.push({ index, key });
  }
  return partitions;
}

/** Such as 0x8001. */
export function formatKey(key: number): string {
  return `0x${key.toString(16).padStart(4, '0')}`;
}

/** If pindown cannot use a device, says why and what to do. */
export function whyUnsupported(name: string, { transport }: DeviceDetails): string | undefined {
  if (transport === 'ib') return undefined;
  return transport === 'iwarp'
    ? `${name} is an iWARP device, which pindown does not support: it connects only through the RDMA connection manager. If the adapter has a RoCE mode, switch to that.`
    : `${name} is neither InfiniBand nor RoCE, so pindown does not support it: such devices (AWS EFA, Cisco usNIC) have no reliable connected queue pairs.`;
}
