import { type CopyOptions, DEFAULT_OPTIONS, MAX_RULES } from '../../files/options.js';
import { type GivenOption, OPTIONS, type OptionSpec, UsageError } from '../command-line.js';
import {
  badValue,
  parseModeChanges,
  parseSeconds,
  parseSize,
  readList,
  readPatterns,
} from './flag-values.js';

/** What only the end that was typed needs to know. */
export interface Display {
  /** Changes are listed as rsync's -i lists them. */
  itemizes: boolean;
  /** Which way -i shows that a file went. */
  isPush?: boolean;
  stats: boolean;
  /** How often -h was given. */
  humanReadable: number;
}

/** What the flags say. */
export interface SyncSettings {
  copy: CopyOptions;
  display: Display;
}

/** What the flags have said so far. Where `recursive` and `relative` are unset, --files-from decides. */
type Draft = Omit<CopyOptions, 'recursive' | 'relative'> &
  Record<'recursive' | 'relative', boolean | undefined> &
  Display;
type Switch = { [Key in keyof Draft]-?: boolean extends Draft[Key] ? Key : never }[keyof Draft];

interface Flag extends OptionSpec {
  /** What it turns on, and its "no-" form off. */
  toggles?: Switch;
  /** Any other effect. A flag with neither asks for what is always done, or for what makes no difference here. */
  sets?: (given: GivenOption, draft: Draft, endsWithNul: boolean) => Partial<Draft>;
}

/** A flag that adds patterns, in the order given. One that has its own sign keeps it. */
function filter(sign: '+' | '-', value: 'PATTERN' | 'FILE', help: string): Flag {
  return {
    ...{ value, help, mayBeEmpty: true },
    sets(given, { rules }, endsWithNul) {
      const patterns = value === 'FILE' ? readPatterns(given, endsWithNul) : [given.value].filter(Boolean);
      for (const each of patterns) rules.push(/^(?:[-+] |!$)/.test(each) ? each : `${sign} ${each}`);
      return {};
    },
  };
}

function deleting(moment: 'before' | 'during' | 'after', help?: string): Flag {
  return {
    ...(help && { help }),
    sets({ name }, { deletes = 'default' }) {
      if (deletes === 'default' || deletes === moment) return { deletes: moment };
      throw new UsageError(`--${name} cannot go with --delete-${deletes}.`);
    },
  };
}

function chooseInfo(given: GivenOption): Partial<Draft> {
  const topics = given.value.toLowerCase().split(',');
  if (!topics.every((topic) => /^(?:progress\d?|stats\d?|[a-z]+0)$/.test(topic)))
    throw badValue(given, 'progress2 or stats2');
  return topics.some((topic) => /^stats[2-9]$/.test(topic)) ? { stats: true } : {};
}

const FLAGS: Record<string, Flag> = {
  archive: {
    ...{ short: 'a', help: 'the same as -rlptog; devices are not copied' },
    sets: () => ({ links: true, perms: true, times: true, owner: true, group: true }),
  },
  'dry-run': {
    ...{ short: 'n', help: 'list what would change, and change nothing' },
    sets: () => ({ dryRun: true }),
  },
  verbose: { short: 'v', help: 'list what is copied and deleted', toggles: 'listsChanges' },
  'itemize-changes': {
    ...{ short: 'i', help: 'list every change, with what differed' },
    sets: () => ({ itemizes: true }),
  },
  stats: { help: 'end with counts of files and bytes', sets: () => ({ stats: true }) },
  'human-readable': {
    ...{ short: 'h', help: 'give the sizes of --stats with units' },
    sets: (_, { humanReadable }) => ({ humanReadable: humanReadable + 1 }),
  },
  info: { value: 'progress2', help: 'accepted: progress is always shown', sets: chooseInfo },

  exclude: filter('-', 'PATTERN', 'leave out what matches'),
  include: filter('+', 'PATTERN', 'keep what matches from later patterns'),
  'exclude-from': filter('-', 'FILE', 'read --exclude patterns from FILE'),
  'include-from': filter('+', 'FILE', 'read --include patterns from FILE'),
  'files-from': {
    ...{ value: 'FILE', help: 'copy only these paths of SOURCE; implies -R' },
    sets: (given, _, endsWithNul) => ({ fileList: readList(given, endsWithNul).join('\0') }),
  },
  from0: { short: '0', help: 'entries of those files end with NUL' },
  recursive: {
    ...{ short: 'r', help: 'copy folders whole, even with --files-from' },
    sets: () => ({ recursive: true }),
  },
  relative: { short: 'R', help: 'keep the folders of each path, from any /./', toggles: 'relative' },
  'one-file-system': {
    ...{ short: 'x', help: 'do not enter other file systems' },
    sets: (_, { oneFileSystem }) => ({ oneFileSystem: oneFileSystem ? 2 : 1 }),
  },
  'prune-empty-dirs': { short: 'm', help: 'leave out folders with no files', toggles: 'pruneEmptyFolders' },
  'max-size': {
    ...{ value: 'SIZE', help: 'skip larger files' },
    sets: (given) => ({ maxSize: parseSize(given, 'b') }),
  },
  'min-size': {
    ...{ value: 'SIZE', help: 'skip smaller files' },
    sets: (given) => ({ minSize: parseSize(given, 'b') }),
  },

  checksum: { short: 'c', help: 'skip files by content, not by size and time', toggles: 'checksum' },
  'size-only': { help: 'skip files of equal size', sets: () => ({ sizeOnly: true }) },
  'modify-window': {
    ...{ short: '@', value: 'SECONDS', help: 'take times this close as equal' },
    sets: (given) => ({ modifyWindow: parseSeconds(given) }),
  },
  update: {
    short: 'u',
    help: 'skip files that are newer at the destination',
    sets: () => ({ update: true }),
  },
  existing: { help: 'make nothing new', sets: () => ({ existing: true }) },
  'ignore-non-existing': { sets: () => ({ existing: true }) },
  'ignore-existing': { help: 'replace nothing', sets: () => ({ ignoreExisting: true }) },

  links: { short: 'l', toggles: 'links' },
  'copy-links': { ...OPTIONS['copy-links'], sets: () => ({ copyLinks: true }) },
  'hard-links': { short: 'H', help: 'keep hard links', toggles: 'hardLinks' },
  perms: { short: 'p', toggles: 'perms' },
  times: { short: 't', toggles: 'times' },
  owner: { short: 'o', help: 'keep owners, if the receiver is root', toggles: 'owner' },
  group: { short: 'g', help: 'keep groups, where the receiver may', toggles: 'group' },
  'numeric-ids': { help: 'match owners and groups by number, not name', toggles: 'numericIds' },
  chmod: {
    ...{ value: 'MODES', help: 'change modes, such as D755,F644 or go-w' },
    sets: (given, { chmod }) => ({ chmod: [...chmod, ...parseModeChanges(given)] }),
  },

  delete: {
    help: 'delete what the source does not have',
    sets: (_, { deletes = 'default' }) => ({ deletes }),
  },
  'delete-before': deleting('before', 'delete before copying'),
  'delete-during': deleting('during', 'the same as --delete-before'),
  del: deleting('during'),
  'delete-after': deleting('after', 'delete after copying'),
  'delete-excluded': {
    help: 'also delete what is excluded',
    sets: (_, { deletes = 'default' }) => ({ deletes, deleteExcluded: true }),
  },
  'remove-source-files': {
    help: 'remove each file once its copy is safe',
    sets: () => ({ removeSources: true }),
  },
  mkpath: { help: 'make the folders above the destination', toggles: 'makePath' },
  bwlimit: {
    ...{ value: 'RATE', help: 'send at most this many KiB/s, or such as 50M' },
    sets: (given) => ({ bytesPerSecond: Math.ceil(parseSize(given, 'k') / 1024) * 1024 || undefined }),
  },

  compress: { short: 'z' },
  'whole-file': { short: 'W' },
  sparse: { short: 'S' },
  progress: { short: 'P' },
  partial: {},
  ...{ 'no-D': {}, 'no-devices': {}, 'no-specials': {}, 'no-compress': {}, 'no-z': {} },
  ...{ 'no-inc-recursive': {}, 'no-i-r': {} },
};

function negations([name, { short, toggles }]: [string, Flag]): [string, Flag][] {
  if (!toggles) return [];
  return [name, short ?? name].map((each) => [`no-${each}`, { sets: () => ({ [toggles]: false }) }]);
}

/** The flags that `pindown sync` shares with rsync, by their long names. */
export const RSYNC_FLAGS: Readonly<Record<string, Flag>> = {
  ...FLAGS,
  ...Object.fromEntries(Object.entries(FLAGS).flatMap(negations)),
};

/** What to do in place of some flags of rsync that are refused. */
export const ALTERNATIVES: Readonly<Record<string, string>> = {
  '--rsync-path': 'Name the far pindown with --remote-command.',
  '--delete-delay': 'Use --delete-after.',
  '--filter': 'Use --include and --exclude.',
  '-f': 'Use --include and --exclude.',
  '-D': 'Devices and special files are never copied.',
  '--append': 'An interrupted file is always continued.',
  '--append-verify': 'An interrupted file is always continued.',
};

/** Applies the flags in the order given, and reads the lists that they name. Throws a UsageError. */
export function readFlags(flags: readonly GivenOption[]): SyncSettings {
  const draft: Draft = {
    ...{ ...DEFAULT_OPTIONS, rules: [], recursive: undefined, relative: undefined },
    ...{ itemizes: false, stats: false, humanReadable: 0 },
  };
  const endsWithNul = flags.some(({ name }) => name === 'from0');
  for (const given of flags) {
    const { toggles, sets } = RSYNC_FLAGS[given.name] ?? {};
    Object.assign(draft, toggles ? { [toggles]: true } : sets?.(given, draft, endsWithNul));
  }
  if (draft.rules.length > MAX_RULES) throw new UsageError(`There are more than ${MAX_RULES} patterns.`);
  draft.listsChanges ||= draft.itemizes || draft.dryRun;
  const hasList = draft.fileList !== undefined;
  const { itemizes, stats, humanReadable, recursive = !hasList, relative = hasList, ...rest } = draft;
  return { copy: { ...rest, recursive, relative }, display: { itemizes, stats, humanReadable } };
}
