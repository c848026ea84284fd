export const KiB = 2 ** 10;
export const MiB = 2 ** 20;

export function formatSize(bytes) {
  if (bytes % MiB === 0) return `${bytes / MiB} MiB`;
  return bytes % KiB === 0 ? `${bytes / KiB} KiB` : `${bytes} B`;
}

export const formatNumber = (number) => number.toLocaleString('en-US', { maximumSignificantDigits: 3 });

/** The same for every peer: 64 messages outstanding, or 8 MiB, but at least two messages. */
export const depthFor = (size) => Math.max(2, Math.min(64, Math.floor((8 * MiB) / size)));
