import type { NamedDevice, Settings } from '../../../api/options.js';

// What the `device` option allows.

type Filtered = Pick<Settings, 'devices'>;

/** Whether a port may be used. */
export function isAllowed({ devices }: Filtered, name: string, number: number): boolean {
  const named = devices?.list.some((each) => each.name === name && number === (each.port ?? number));
  return devices === undefined || named !== devices.excludes;
}

/** Whether some port of a device could be allowed. If not, it is not even opened. */
export function mayOpen({ devices }: Filtered, name: string): boolean {
  if (devices === undefined) return true;
  const entries = devices.list.filter((each) => each.name === name);
  return devices.excludes ? entries.every(({ port }) => port !== undefined) : entries.length > 0;
}

/** The entries that match nothing, as they were written. `opened` are those of the host's `names` whose ports are known. */
export function unknownEntries(
  { devices }: Filtered,
  names: readonly string[],
  opened: readonly { name: string; ports: readonly unknown[] }[],
): string[] {
  const exists = ({ name, port = 0 }: NamedDevice) =>
    names.includes(name) && port <= (opened.find((each) => each.name === name)?.ports.length ?? Infinity);
  return (devices?.list ?? [])
    .filter((entry) => !exists(entry))
    .map(({ name, port }) => (port === undefined ? name : `${name}:${port}`));
}
