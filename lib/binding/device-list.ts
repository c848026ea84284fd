import { closeSync, openSync } from 'node:fs';
import { RdmaError, codeOf, messageOf } from '../api/errors.js';
import { addon, type NativeDevice } from './addon.js';

const SHORTAGES: Record<string, string> = {
  EMFILE:
    'This process has run out of file descriptors (EMFILE), and an RDMA device needs three. Close some, or raise `ulimit -n` (LimitNOFILE in a systemd unit).',
  ENFILE: 'This host has run out of file descriptors (ENFILE). Raise the fs.file-max sysctl.',
};

const REMEDIES: Record<string, string> = {
  EACCES: 'Check the permissions on /dev/infiniband.',
  EPERM: 'Check the permissions on /dev/infiniband, and that `ulimit -l` is not 0.',
  ENOENT: 'Check that its file is in /dev/infiniband.',
  ENODEV: 'It has been removed, or is being reset.',
  EIO: 'It has been removed, or is being reset.',
  ENOMEM: 'The host or the adapter is short of memory, or `ulimit -l` is too low.',
};

/** If descriptors have run out, says so. libibverbs reports that as a missing device, or under another code. */
function descriptorShortage(cause?: unknown): string | undefined {
  const opened: number[] = [];
  try {
    while (opened.length < 3) opened.push(openSync('/', 'r'));
    return SHORTAGES[codeOf(cause) ?? ''];
  } catch (error) {
    return SHORTAGES[codeOf(error) ?? ''];
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

/** The error for a device that cannot be opened or read. */
export function deviceFailure(name: string, cause: unknown): RdmaError {
  if (cause instanceof RdmaError) return cause;
  const remedy = descriptorShortage(cause) ?? REMEDIES[codeOf(cause) ?? ''] ?? 'The kernel log may say why.';
  return new RdmaError('ERR_RDMA_NO_DEVICE', `${name} could not be opened: ${messageOf(cause)}. ${remedy}`, {
    cause,
  });
}

/** Empty on a host without RDMA. Throws ERR_RDMA_NO_DEVICE if the system will not say. */
export function deviceNames(): string[] {
  let names;
  try {
    names = addon().deviceNames();
  } catch (cause) {
    throw deviceFailure('The list of RDMA devices', cause);
  }
  const shortage = names.length === 0 ? descriptorShortage() : undefined;
  if (shortage !== undefined) throw new RdmaError('ERR_RDMA_NO_DEVICE', shortage);
  return names;
}

/** Opens each device for a moment, and reads it. Throws ERR_RDMA_NO_DEVICE if descriptors have run out. */
export function readDevices<Result>(read: (name: string, device: NativeDevice) => Result): Result[] {
  return deviceNames().flatMap((name) => {
    let device: NativeDevice | undefined;
    try {
      device = new (addon().Device)(name);
      return [read(name, device)];
    } catch (cause) {
      if (descriptorShortage(cause) !== undefined) throw deviceFailure(name, cause);
      // A container often sees devices in sysfs that it was not given.
      return [];
    } finally {
      device?.close();
    }
  });
}
