import { readFileSync } from 'node:fs';
import { totalmem } from 'node:os';

const CAP_IPC_LOCK = 1n << 14n;

export const MEMLOCK_REMEDY =
  'Raise the limit: `ulimit -l unlimited` in a shell, `LimitMEMLOCK=infinity` in a systemd unit, ' +
  'or `--ulimit memlock=-1` for a Docker container.';

/** RLIMIT_MEMLOCK in bytes, and whether CAP_IPC_LOCK exempts the process from it. */
export function memlock(): { soft: number; hard: number; exempt: boolean } {
  const limits = /^Max locked memory\s+(\S+)\s+(\S+)/m.exec(readFileSync('/proc/self/limits', 'latin1'));
  const capabilities = /^CapEff:\s*(\w+)/m.exec(readFileSync('/proc/self/status', 'latin1'));
  const bytes = (text = 'unlimited') => (text === 'unlimited' ? Infinity : Number(text));
  return {
    soft: bytes(limits?.[1]),
    hard: bytes(limits?.[2]),
    exempt: (BigInt(`0x${capabilities?.[1] ?? 0}`) & CAP_IPC_LOCK) !== 0n && inFirstUserNamespace(),
  };
}

/** The root of a rootless container has every capability, and the kernel honours none of them here. */
function inFirstUserNamespace(): boolean {
  try {
    return /^\s*0\s+0\s+4294967295\s*$/.test(readFileSync('/proc/self/uid_map', 'latin1'));
  } catch {
    return true;
  }
}

/** Pinned pages cannot be swapped or reclaimed, so half the memory is left alone whatever memlock allows. */
export function defaultPinLimit(): number {
  const { soft, exempt } = memlock();
  const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  return Math.min(exempt ? Infinity : soft, Math.floor(memory / 2));
}

/** Whether the CPU may write to all of a range, by the kernel's list of mappings. */
export function isWritable(address: bigint, length: number): boolean {
  const end = address + BigInt(length);
  const readOnly = readFileSync('/proc/self/maps', 'latin1').matchAll(/^(\w+)-(\w+) .-/gm);
  return ![...readOnly].some(
    ([, from, to]) => BigInt(`0x${from ?? 0}`) < end && BigInt(`0x${to ?? 0}`) > address,
  );
}
