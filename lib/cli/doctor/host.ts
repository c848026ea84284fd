import { accessSync, constants, existsSync, readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { codeOf } from '../../api/errors.js';
import type { Setting } from './finding.js';

/** Reads /sys, /proc and /dev under a root. What cannot be read counts as absent. */
export class Host {
  readonly #root: string;

  constructor(root: string) {
    this.#root = root;
  }

  has(path: string): boolean {
    return existsSync(join(this.#root, path));
  }

  read(path: string): string | undefined {
    try {
      return readFileSync(join(this.#root, path), 'utf8').trim();
    } catch {
      return undefined;
    }
  }

  list(path: string): string[] {
    try {
      return readdirSync(join(this.#root, path)).sort();
    } catch {
      return [];
    }
  }

  /** The code of the error that reading and writing `path` would meet, if any. */
  refusal(path: string): string | undefined {
    try {
      accessSync(join(this.#root, path), constants.R_OK | constants.W_OK);
      return undefined;
    } catch (error) {
      return codeOf(error);
    }
  }

  /** What this process runs under, which decides whose limits it has. */
  setting(environment: NodeJS.ProcessEnv): Setting {
    if (environment.KUBERNETES_SERVICE_HOST) return 'kubernetes';
    if (this.has('/.dockerenv') || this.has('/run/.containerenv')) return 'docker';
    if (environment.SLURM_JOB_ID) return 'slurm';
    const isService = /\/system\.slice\/.*\.service$/m.test(this.read('/proc/self/cgroup') ?? '');
    return isService ? 'systemd' : 'shell';
  }
}
