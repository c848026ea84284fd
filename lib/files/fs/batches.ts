import { type Addon, addon } from '../../binding/addon.js';
import { fromLatin1 } from './file-system.js';
import { adaptive } from './system-calls.js';
import { FileTable } from '../protocol/file-table.js';

// For a small file, Node's own calls cost several times what the kernel does. These make the calls for many
// files in one trip through the thread pool. They handle only regular files to which nothing unusual happens,
// and leave any other for the caller to take by itself. Paths that are text are in Latin-1.

/** Files in one trip. Several trips run at once, which hides a network file system's round trips. */
const READS_IN_TRIP = 64;
/** A trip costs more than looking at this many files, unless the file system is slow. */
const FEW_FILES = 24;

const statMany: Addon['statFiles'] = (...batch) => addon().statFiles(...batch);
const statFew = adaptive<Parameters<Addon['statFiles']>, Float64Array>(
  (...batch) => addon().statFilesNow(...batch),
  statMany,
);

/** A folder's path comes before the names in it, so that the kernel follows it once for them all. */
const pack = (folder: number | string, names: readonly string[]) =>
  fromLatin1((typeof folder === 'number' ? '' : `${folder || '.'}\0`) + names.join('\0'));

const descriptorOf = (folder: number | string) => (typeof folder === 'number' ? folder : undefined);

function inTrips<Item, Result>(
  items: readonly Item[],
  size: number,
  trip: (items: Item[], start: number) => Promise<Result>,
): Promise<Result[]> {
  const trips = [];
  for (let start = 0; start < items.length; start += size)
    trips.push(trip(items.slice(start, start + size), start));
  return Promise.all(trips);
}

/** Looks at the `names` in a folder, which is given by its descriptor, or by its path with a final slash. */
export async function statFiles(folder: number | string, names: readonly string[], followsLinks: boolean) {
  const { cells } = FileTable.ofLength(names.length);
  const stat = names.length <= FEW_FILES ? statFew : statMany;
  return new FileTable(await stat(pack(folder, names), cells, descriptorOf(folder), followsLinks));
}

/** Small files in memory. Each has its place in `content`, even one that `table` lacks. */
export interface LoadedFiles {
  table: FileTable;
  content: Buffer;
}

/** Reads each file that still has its size, and that nothing is writing to. `into` has a byte to spare. */
export async function readFiles(
  folder: string,
  files: readonly { name: string; size: number }[],
  followsLinks: boolean,
  into: Buffer,
): Promise<LoadedFiles> {
  const table = FileTable.ofLength(files.length);
  let end = 0;
  await inTrips(files, READS_IN_TRIP, async (some, start) => {
    const room = into.subarray(end);
    const expected = FileTable.ofLength(some.length);
    some.forEach(({ size }, row) => expected.setSize(row, size));
    end += expected.totalSize();
    const paths = pack(
      folder,
      some.map(({ name }) => name),
    );
    table.put(
      start,
      new FileTable(await addon().readFiles(paths, expected.cells, undefined, followsLinks, room)),
    );
  });
  return { table, content: into.subarray(0, end) };
}

/**
 * Writes each file in the descriptor `folder` as `stem`, its row and ".part", syncs it, and gives it its name. The
 * result has the rows that succeeded. It is one trip, which holds a descriptor for each file.
 */
export async function writeFiles(
  folder: number,
  names: readonly string[],
  { cells }: FileTable,
  content: Buffer,
  stem: string,
  replaces: boolean,
): Promise<FileTable> {
  return new FileTable(await addon().writeFiles(pack(folder, names), cells, folder, content, stem, replaces));
}
