import { dirname, isAbsolute, resolve } from 'node:path';
import { asLatin1 } from '../fs/file-system.js';
import type { TransferRecord } from '../protocol/records.js';
import type { SourcePath } from './sources.js';

/** Counts the links that lead out of what is copied, as those of a model cache do: their data stays behind. */
export class StrayLinks {
  readonly #workingFolder = asLatin1(Buffer.from(safeWorkingFolder()));
  readonly #named: Iterable<SourcePath>;
  #sources: ReadonlySet<string> | undefined;
  #count = 0;
  #example = '';

  constructor(sources: Iterable<SourcePath>) {
    this.#named = sources;
  }

  consider(path: Buffer, target: Buffer): void {
    if (!isAbsolute(asLatin1(target))) {
      this.#sources ??= new Set(
        Array.from(this.#named, (each) => resolve(this.#workingFolder, asLatin1(each.path))),
      );
      let end = resolve(this.#workingFolder, dirname(asLatin1(path)), asLatin1(target));
      while (end !== '/' && !this.#sources.has(end)) end = dirname(end);
      if (this.#sources.has(end)) return;
    }
    if (this.#count++ === 0) this.#example = `"${path.toString()}" -> "${target.toString()}"`;
  }

  warning(): TransferRecord<'warning'> | undefined {
    if (this.#count === 0) return undefined;
    const subject = this.#count === 1 ? '1 link leads' : `${this.#count} links lead`;
    return {
      kind: 'warning',
      text: `${subject} outside what was copied, and may lead nowhere at the receiver. Add -L to copy the files in place of the links. The first is ${this.#example.slice(0, 600)}.`,
    };
  }
}

/** Absolute paths must work in a folder that has been deleted. */
function safeWorkingFolder(): string {
  try {
    return process.cwd();
  } catch {
    return '/';
  }
}
