import { changeMode } from '../modes.js';
import type { CopyOptions } from '../options.js';
import { OwnerMap } from '../owners.js';
import type { FileFacts, FileTable } from '../protocol/file-table.js';
import { type Attributes, KEPT_MODE_BITS } from '../protocol/records.js';

export const SETGID = 0o2000;
/** In settings: the owner or group stays as it is. For the time, NaN says the same. */
export const UNSET = -1;
const GROUP_ACCESS = 0o070;
const SECOND = 1e6;
/** Microseconds. Some file systems keep times only in such steps: Lustre in seconds, and exFAT in 10 ms. */
const TIME_STEPS = [SECOND, 1e4, 1e3];

/** The attributes that an entry is to be given. */
export type FileSettings = Attributes;

type Dated = Pick<FileFacts, 'modified'> & Partial<Pick<FileFacts, 'changed'>>;

/** Something else has the name, and stays. */
export class NameTaken extends Error {
  constructor(holder = 'something different', remedy = 'receive with --overwrite to replace it') {
    super(`${holder} has this name at the receiver; ${remedy}`);
  }
}

/** What the options ask of the destination: which files are written, and which attributes everything gets. */
export class Policy {
  readonly options: Readonly<CopyOptions>;
  /** 'keep' and 'replace' are `receive` without and with --overwrite. 'update' is `sync`. */
  readonly onConflict: 'keep' | 'replace' | 'update';
  readonly owners = new OwnerMap();
  readonly #isRoot = process.geteuid?.() === 0;
  readonly #groups = new Set(process.getgroups?.());

  constructor(options: Readonly<CopyOptions>, onConflict: Policy['onConflict']) {
    this.options = options;
    this.onConflict = onConflict;
  }

  /** Whether the options leave a name alone, given whether anything has it. */
  passesOver(exists: boolean): boolean {
    return exists ? this.options.ignoreExisting : this.options.existing;
  }

  /**
   * What to do about a regular file that has the name of a listed one. 'compare' means that only the content can
   * tell, and 'pass' that it stays although it differs.
   */
  judge(listed: FileFacts, existing: FileFacts): 'write' | 'same' | 'compare' | 'pass' {
    const { update, checksum, sizeOnly, removeSources } = this.options;
    if (this.onConflict === 'replace') return 'write';
    const times = this.#compareTimes(listed, existing);
    if (update && times !== 'same' && existing.modified > listed.modified) return 'pass';
    if (listed.size !== existing.size) return 'write';
    // For `receive`, equal sizes and times would not prove that an earlier run delivered this file.
    if (checksum || this.onConflict === 'keep') return 'compare';
    const verdict = sizeOnly ? 'same' : times;
    // Nor are they proof enough to remove what may be the only copy.
    return verdict === 'same' && removeSources ? 'compare' : verdict;
  }

  /** Whether `judge` would say 'same' of every row, and no attribute differs. It is the quick way, for the usual case. */
  areUpToDate(listed: FileTable, existing: FileTable): boolean {
    const { checksum, removeSources, ignoreExisting, chmod } = this.options;
    if (this.onConflict !== 'update' || checksum || removeSources || ignoreExisting || chmod.length > 0)
      return false;
    for (let row = 0; row < listed.length; row++) {
      const user = this.#userFor(listed.userAt(row));
      const group = this.#groupFor(listed.groupAt(row));
      const isSame =
        listed.sizeAt(row) === existing.sizeAt(row) &&
        listed.modifiedAt(row) === existing.modifiedAt(row) &&
        (listed.modeAt(row) & KEPT_MODE_BITS) === existing.modeAt(row) &&
        (user === UNSET || user === existing.userAt(row)) &&
        (group === UNSET || group === existing.groupAt(row));
      if (!isSame) return false;
    }
    return true;
  }

  /** For a file or link. `existing` is the one of its kind that it replaces, and `allowed` what the umask leaves. */
  settingsOf(source: Attributes, existing: Attributes | undefined, allowed = 0o777): FileSettings {
    const { perms, chmod, times } = this.options;
    const mode = changeMode(source.mode, false, chmod);
    return {
      mode: (perms ? mode : (existing?.mode ?? mode & allowed)) & KEPT_MODE_BITS,
      modified: times ? source.modified : NaN,
      user: this.#userFor(source.user),
      group: this.#groupFor(source.group),
    };
  }

  /** A pipe has no attributes of its own, so the file that it replaces keeps its, as after `cat >`. */
  settingsOfStream(source: Attributes, existing: Attributes | undefined, allowed: number): FileSettings {
    const settings = { ...this.settingsOf(source, existing), user: UNSET, group: UNSET };
    if (!existing) return { ...settings, mode: settings.mode & allowed };
    const keepsGroup = this.#mayGive(existing.group);
    return {
      mode: existing.mode & KEPT_MODE_BITS & (keepsGroup ? ~0 : ~GROUP_ACCESS),
      modified: settings.modified,
      user: this.#isRoot ? existing.user : UNSET,
      group: keepsGroup ? existing.group : UNSET,
    };
  }

  /** `mode` is what the folder has now, and keeps if modes are not copied. */
  settingsOfFolder(source: Attributes, mode: number): FileSettings {
    const theirs = this.modeOfFolder(source);
    // As with rsync, `sync` copies the setgid bit. As with cp, `receive` leaves the one that was inherited.
    const setgid = (this.onConflict === 'update' ? theirs : mode) & SETGID;
    const copied = (theirs & KEPT_MODE_BITS) | setgid;
    return { ...this.settingsOf(source, undefined), mode: this.options.perms ? copied : mode };
  }

  modeOfFolder(source: Attributes): number {
    return changeMode(source.mode, true, this.options.chmod);
  }

  /** Which attributes `existing` lacks, in the letters of rsync's --itemize-changes. */
  differences(settings: FileSettings, existing: Attributes & Dated, listed: Dated = settings): string {
    const { mode, user, group } = settings;
    return (
      (this.options.times && this.#compareTimes(listed, existing) !== 'same' ? 't' : '') +
      (mode === existing.mode ? '' : 'p') +
      (user === UNSET || user === existing.user ? '' : 'o') +
      (group === UNSET || group === existing.group ? '' : 'g')
    );
  }

  /** The same for a file or link that is replaced. */
  differencesOfCopy(listed: Attributes & Partial<FileFacts>, existing: FileFacts): string {
    const { checksum, times } = this.options;
    const isLink = listed.size === undefined;
    const settings = this.settingsOf(listed, existing);
    if (isLink) settings.mode = existing.mode;
    const content = (checksum || isLink ? 'c' : '') + (isLink || listed.size === existing.size ? '' : 's');
    return content + (times ? '' : 'T') + this.differences(settings, existing, listed);
  }

  /**
   * One time may be the other, cut short by its file system, whose ctimes are then as coarse. If they are not, it
   * was either set so or is of another version, which only the content can tell.
   */
  #compareTimes(listed: Dated, existing: Dated): 'same' | 'compare' | 'write' {
    if (listed.modified === existing.modified) return 'same';
    const { modifyWindow } = this.options;
    if (modifyWindow) {
      const seconds = Math.floor(listed.modified / SECOND) - Math.floor(existing.modified / SECOND);
      return Math.abs(seconds) <= modifyWindow ? 'same' : 'write';
    }
    const [earlier, later] = listed.modified < existing.modified ? [listed, existing] : [existing, listed];
    const steps = TIME_STEPS.filter((step) => Math.floor(later.modified / step) * step === earlier.modified);
    if (steps.length === 0) return 'write';
    return steps.some((step) => (earlier.changed ?? NaN) % step === 0) ? 'same' : 'compare';
  }

  /** As with rsync, an owner or group that this user may not give is left out without a word. */
  #userFor(user: number): number {
    return this.options.owner && this.#isRoot ? this.owners.user(user) : UNSET;
  }

  #groupFor(group: number): number {
    if (!this.options.group) return UNSET;
    const ours = this.owners.group(group);
    return this.#mayGive(ours) ? ours : UNSET;
  }

  #mayGive(group: number): boolean {
    return this.#isRoot || this.#groups.has(group);
  }
}
