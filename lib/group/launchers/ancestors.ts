import { readFileSync } from 'node:fs';

/** One of a process's files in /proc. It is empty if the process is out of reach, as it is from a container. */
export function readProcess(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

/** This process's parent, its parent, and so on. A launcher is among them, behind any shell or npm. */
export function* ancestors(): Generator<number> {
  for (let pid = process.ppid; pid > 0; pid = Number(/^PPid:\s*(\d+)/m.exec(readProcess(pid, 'status'))?.[1]))
    yield pid;
}
