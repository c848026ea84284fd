import type { Folder } from '../destination/folder.js';
import type { Place } from '../destination/placement.js';
import { Spellings } from '../destination/spellings.js';
import { fromLatin1 } from '../fs/file-system.js';
import type { FileFacts, FileTable } from '../protocol/file-table.js';

/** A folder of the transfer that is not finished. It stays open while anything holds it. */
export class Level {
  /** From the top of the transfer, in Latin-1, with a final slash unless it is empty. */
  readonly prefix: string;
  /** Unset where it is passed over, or in a dry run would be made. */
  folder: Folder | undefined;
  /** Nothing in it is looked at. */
  isPassedOver = true;
  /** Set at the top, where the transfer's only entry takes this name in place of its own. */
  rename: string | undefined;
  readonly #onIdle: (level: Level) => void;
  #spellings: Spellings | undefined;
  /** Its entries that are under way, and 1 until the listing leaves it. */
  #holds = 1;

  constructor(prefix: string, onIdle: (level: Level) => void) {
    this.prefix = prefix;
    this.#onIdle = onIdle;
  }

  get path(): Buffer {
    return fromLatin1(this.prefix.slice(0, -1));
  }

  get spellings(): Spellings | undefined {
    return (this.#spellings ??= this.folder && new Spellings(this.folder));
  }

  /** From the top of the transfer, for reports. */
  pathOf(name: string): Buffer {
    return fromLatin1(this.prefix + name);
  }

  /** What a listed name is called in `folder`. */
  nameFor(name: string): string {
    return this.rename ?? name;
  }

  hold(count = 1): void {
    this.#holds += count;
  }

  release(count = 1): void {
    this.#holds -= count;
    if (this.#holds === 0) this.#onIdle(this);
  }
}

/** Regular files of one folder, as they were listed together. */
export interface Run {
  level: Level;
  /** As listed, in Latin-1. */
  names: readonly string[];
  table: FileTable;
  firstNumber: number;
  /** The regular files that have their names. Unset where there was nothing to find. */
  existing?: FileTable | undefined;
  isStream?: boolean | undefined;
}

/** One file of a run that is dealt with by itself. It holds its level until `release`. */
export interface ListedFile extends Place {
  fileNumber: number;
  listedName: Buffer;
  path: Buffer;
  listed: FileFacts;
  isStream?: boolean | undefined;
  /** The regular file that has its name. */
  existing: FileFacts | undefined;
  /** The sender has been given the sum of `existing`. */
  isCompared?: boolean;
  /** It goes on from a partial file. */
  resumes?: boolean;
  /** Call once nothing more will be done for it. */
  release(outcome?: 'written' | 'identical'): void;
}

/** The file in `row`, which takes over one hold on the run's level. */
export function fileAt(run: Run, row: number, folder: Folder): ListedFile {
  const { level, table, existing, isStream } = run;
  const name = run.names[row] ?? '';
  return {
    ...{
      folder,
      name: fromLatin1(level.nameFor(name)),
      listedName: fromLatin1(name),
      path: level.pathOf(name),
    },
    ...{ fileNumber: run.firstNumber + row, listed: table.at(row), isStream },
    existing: existing?.has(row) ? existing.at(row) : undefined,
    release: () => level.release(),
  };
}
