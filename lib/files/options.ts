import { integer, listOf, matching, oneOf, optional, shape } from '../common/schema.js';
import { checkModeChange } from './modes.js';

/** The most patterns, or changes of mode, that a copy takes. */
export const MAX_RULES = 2 ** 20;

const flag = oneOf(true, false);
const latin1 = matching(/^[^\u0100-\uffff]*$/);
const amount = optional(integer(0));

/** Checks the options that a peer has sent. Throws ERR_RDMA_PROTOCOL. */
export const checkCopyOptions = shape({
  // What the sender lists.
  /** For `compileExclusion`. */
  rules: listOf(latin1, MAX_RULES),
  /** Paths within the one source, in Latin-1 and separated by NULs. Only these are copied. */
  fileList: optional(latin1),
  /** Whether a folder that is named brings what is in it. Only a `fileList` turns this off. */
  recursive: flag,
  /** A source keeps the folders of its path. */
  relative: flag,
  links: flag,
  copyLinks: flag,
  hardLinks: flag,
  /** At 1 another file system is not entered, and at 2 the folder where it is mounted is left out too. */
  oneFileSystem: oneOf(0, 1, 2),
  pruneEmptyFolders: flag,
  minSize: amount,
  maxSize: amount,

  // Which of that the receiver wants.
  checksum: flag,
  sizeOnly: flag,
  /** Seconds by which two times may differ and still count as equal. */
  modifyWindow: amount,
  /** Leaves alone a file that is newer at the destination. */
  update: flag,
  /** Makes nothing new. */
  existing: flag,
  /** Replaces nothing. */
  ignoreExisting: flag,

  // What arrives besides the content.
  perms: flag,
  chmod: listOf(checkModeChange, MAX_RULES),
  times: flag,
  owner: flag,
  group: flag,
  /** Owners and groups go by number, not by name. */
  numericIds: flag,

  /** When to delete what the source does not have. 'default' leaves the moment to the receiver. */
  deletes: optional(oneOf('default', 'before', 'during', 'after')),
  deleteExcluded: flag,
  removeSources: flag,
  /** Makes the folders above the destination. */
  makePath: flag,
  dryRun: flag,
  /** The receiver reports each change. */
  listsChanges: flag,
  bytesPerSecond: optional(integer(1)),
});

/** What is asked of a copy. It is plain JSON, and both ends have it. */
export type CopyOptions = ReturnType<typeof checkCopyOptions>;

/** A copy as `rsync -rlpt` makes it. */
export const DEFAULT_OPTIONS: Readonly<CopyOptions> = {
  ...{ rules: [], recursive: true, relative: false, links: true, copyLinks: false, hardLinks: false },
  ...{ oneFileSystem: 0, pruneEmptyFolders: false },
  ...{ checksum: false, sizeOnly: false, update: false, existing: false, ignoreExisting: false },
  ...{ perms: true, chmod: [], times: true, owner: false, group: false, numericIds: false },
  ...{ deleteExcluded: false, removeSources: false, makePath: false, dryRun: false, listsChanges: false },
};
