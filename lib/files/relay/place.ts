import { stat, statfs } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { anyText, optional, shape } from '../../common/schema.js';
import { asLatin1, bootId, fromLatin1, sumOf } from '../fs/file-system.js';

// Hosts whose destinations may be one folder take turns, so that it is written once. A wrong guess either way
// costs only time: each host still runs its own copy, and two copies into one folder are safe.

/** The `statfs` types of NFS, Lustre, GPFS, BeeGFS, Ceph, SMB (two), 9P, Weka, PanFS and FUSE. */
const NETWORK_FILE_SYSTEMS = new Set([
  ...[0x6969, 0x0bd00bd0, 0x47504653, 0x19830326, 0x00c36400, 0xff534d42, 0xfe534d42],
  ...[0x01021997, 0x18031977, 0xaad7aaea, 0x65735546],
]);

/** Checks where a peer says that its destination is: the thing itself if it exists, and its name in its folder. */
export const checkPlace = shape({ itself: optional(anyText), entry: anyText });
export type DestinationPlace = ReturnType<typeof checkPlace>;

/** Hosts that were cloned from one image have the same inodes, so on a local disk the kernel counts too. */
async function identify(path: string): Promise<string | undefined> {
  try {
    const [{ dev, ino }, { type }] = await Promise.all([stat(fromLatin1(path)), statfs(fromLatin1(path))]);
    return `${NETWORK_FILE_SYSTEMS.has(type) ? type : `${bootId()} ${dev}`} ${ino}`;
  } catch {
    // The copy reports what is wrong with the path.
    return undefined;
  }
}

/** Where `destination` is, in terms that other hosts can compare. */
export async function placeOf(destination: Buffer): Promise<DestinationPlace> {
  const path = asLatin1(destination);
  let [folder, rest] = [dirname(path), basename(path)];
  let identity;
  while (!(identity = await identify(folder)) && folder !== dirname(folder))
    [folder, rest] = [dirname(folder), join(basename(folder), rest)];
  const itself = await identify(path);
  return { ...(itself && { itself }), entry: `${identity} ${sumOf(fromLatin1(rest))}` };
}

/** Lets one host at a time write to each place, until one has succeeded. The rest then find little to do. */
export class Turns {
  readonly #lines: { place: DestinationPlace; hasSucceeded: Promise<boolean> }[] = [];

  /** Runs `copy`, which resolves to whether it succeeded and never rejects, when its turn has come. */
  async take(place: DestinationPlace, copy: () => Promise<boolean>): Promise<void> {
    const line = this.#lines.find(({ place: other }) =>
      place.itself && other.itself ? place.itself === other.itself : place.entry === other.entry,
    );
    const earlier = line?.hasSucceeded ?? Promise.resolve(false);
    const ours = earlier.then(copy);
    const hasSucceeded = earlier.then((isDone) => isDone || ours);
    if (line) line.hasSucceeded = hasSucceeded;
    else this.#lines.push({ place, hasSucceeded });
    await ours;
  }
}
