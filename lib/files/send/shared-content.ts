import type { FileTable } from '../protocol/file-table.js';
import { PIECE_SIZE, type TransferRecord } from '../protocol/records.js';
import type { LoadedFiles } from '../fs/batches.js';
import { sumOf } from '../fs/file-system.js';
import type { Feed, Shared } from '../relay/distribution.js';
import type { FileExtent } from '../relay/piece.js';
import { splitAtHoles } from './holes.js';
import type { Wanted } from './offers.js';
import { type SourceFile, checksumAt } from './source-file.js';

// In a copy to many hosts, content is read and hashed for the first host that needs it. Every host's stream then
// has `relayed` records where its bytes would be.

/** Pieces of a large file that are read and hashed at once. */
const PIECES_AHEAD = 4;

type Run = TransferRecord<'hole' | 'relayed'>;

/** A stretch of a large file. */
export interface SharedPiece {
  length: number;
  /** What `sumOf` would give for it. */
  sum(): Promise<string>;
  /** Has the host fetch it, and resolves to the records that stand for it. */
  announce(): Promise<Run[]>;
}

/** A batch of small files. */
export interface SharedFiles {
  table: FileTable;
  content: Omit<Shared<FileTable>, 'announce'> & { announce(): Promise<void> };
}

/** Holes do not travel, so the data between them is moved together. */
async function readPiece(file: SourceFile, position: number, into: Buffer) {
  const bytes = await file.read(into.subarray(0, file.record.size - position), position);
  const checksum = checksumAt(position, bytes);
  let length = 0;
  const runs = (file.isSparse ? [...splitAtHoles(bytes)] : [bytes]).map((run): Run => {
    if (!Buffer.isBuffer(run)) return run;
    if (run.byteOffset > into.byteOffset + length) run.copy(into, length);
    length += run.length;
    return { kind: 'relayed', length: run.length };
  });
  return { length, details: { checksum, runs } };
}

function extentsOf(path: string, offset: number, runs: readonly Run[]): FileExtent[] {
  return runs.flatMap(({ kind, length }) => {
    offset += length;
    return kind === 'hole' ? [] : { paths: [path], offset: offset - length, length };
  });
}

/** As `file.pieces` does, it ends only if the pieces are of one version. */
export async function* sharedPieces(feed: Feed, file: SourceFile): AsyncGenerator<SharedPiece> {
  const { size } = file.record;
  const share = (position: number) =>
    feed.share({
      key: `${file.version} ${position}`,
      files: 1,
      read: (into) => readPiece(file, position, into),
    });
  const ahead: ReturnType<typeof share>[] = [];
  let checksum = 0n;
  try {
    for (let position = 0, next = 0; position < size; position += PIECE_SIZE) {
      for (; ahead.length < PIECES_AHEAD && next < size; next += PIECE_SIZE) {
        const piece = share(next);
        piece.catch(() => undefined);
        ahead.push(piece);
      }
      const shared = await (ahead[0] as ReturnType<typeof share>);
      const { runs } = shared.details;
      const length = Math.min(PIECE_SIZE, size - position);
      checksum ^= shared.details.checksum;
      yield {
        length,
        sum: async () =>
          shared.length === length
            ? shared.sum
            : sumOf(await file.read(Buffer.allocUnsafe(length), position)),
        async announce() {
          await shared.announce(() => extentsOf(file.path, position, runs));
          return runs;
        },
      };
      void ahead.shift();
      shared.discard();
    }
  } finally {
    // They use the file's descriptor.
    for (const each of ahead) (await each.catch(() => undefined))?.discard();
  }
  await file.confirmChecksum(checksum);
}

/** What `file.sum` gives. */
export async function sharedSum(feed: Feed, file: SourceFile): Promise<string> {
  const read = async () => ({ length: 0, details: await file.sum() });
  return (await feed.share({ key: file.version, files: 1, read })).details;
}

/** The files that `read` gives. */
export async function sharedFiles(
  feed: Feed,
  { offer: { folder, names, table }, rows }: Wanted,
  read: (into: Buffer) => Promise<LoadedFiles>,
): Promise<SharedFiles> {
  const listing = rows.flatMap((row) => [
    Buffer.from(`${names[row]}/`, 'latin1'),
    table.toBytes(row, row + 1),
  ]);
  const shared = await feed.share({
    key: `${folder?.identity} ${sumOf(Buffer.concat(listing))}`,
    files: rows.length,
    read: (into) => read(into).then(({ table, content }) => ({ length: content.length, details: table })),
  });
  const extents = () =>
    rows.flatMap((row, index) =>
      folder && shared.details.has(index)
        ? { paths: [`${folder.path}${names[row]}`], offset: 0, length: table.sizeAt(row) }
        : [],
    );
  return { table: shared.details, content: { ...shared, announce: () => shared.announce(extents) } };
}
