import { type Stats, constants } from 'node:fs';
import { open, readlink, symlink, unlink } from 'node:fs/promises';
import { setLinkTimes, setMode, setTimes } from './attributes.js';
import { readExactly, tolerate } from './file-system.js';
import { type Folder, NameTaken } from './folder.js';
import { publish } from './publish.js';
import { type FileRecord, type LinkRecord, PIECE_SIZE } from './records.js';
import { temporaryNameFor } from './temporary-names.js';

/** A file's pieces. Iteration throws unless the sender vouches for all of them. */
export type Content = Iterable<Buffer> | AsyncIterable<Buffer>;
export type Placement = 'written' | 'identical';

function refuseFolder(existing: Stats | undefined): void {
  if (existing?.isDirectory()) throw new NameTaken('a folder', 'move it away, since none is ever replaced');
}

/** Has `create` make an entry under a temporary name, and gives it the real one only if that succeeds. */
async function createThenPublish(
  folder: Folder,
  name: Buffer,
  create: (temporary: Buffer) => Promise<void>,
): Promise<Placement> {
  const temporary = folder.pathOf(temporaryNameFor(name));
  try {
    await create(temporary);
    await publish(temporary, folder.pathOf(name), folder.overwrite);
    return 'written';
  } catch (error) {
    await unlink(temporary).catch(() => undefined);
    throw error;
  }
}

/** Compares every byte: equal sizes and times would not prove that an earlier run delivered this file. */
async function holds(path: Buffer, size: number, content: Content): Promise<boolean> {
  const flags = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;
  const file = await tolerate(open(path, flags), 'EACCES');
  if (!file) throw new NameTaken('a file that cannot be read, and so compared,');
  try {
    const buffer = Buffer.allocUnsafe(Math.min(size, PIECE_SIZE));
    let position = 0;
    for await (const piece of content) {
      const present = buffer.subarray(0, piece.length);
      if (!(await readExactly(file, present, position)) || !present.equals(piece)) return false;
      position += piece.length;
    }
    return true;
  } finally {
    await file.close();
  }
}

export async function placeFile(folder: Folder, record: FileRecord, content: Content): Promise<Placement> {
  const { name, size } = record;
  const existing = await folder.prepareFor(name);
  refuseFolder(existing);
  if (existing && !folder.overwrite) {
    const comparable = existing.isFile() && existing.size === size;
    if (comparable && (await holds(folder.pathOf(name), size, content))) return 'identical';
    throw new NameTaken();
  }
  return createThenPublish(folder, name, async (temporary) => {
    const file = await open(temporary, 'wx', 0o600);
    try {
      for await (const piece of content) {
        for (let at = 0; at < piece.length;) at += (await file.write(piece, at)).bytesWritten;
      }
      await setMode(file, record.mode);
      await setTimes(file, record);
      await file.sync();
    } finally {
      await file.close();
    }
  });
}

export async function placeLink(folder: Folder, record: LinkRecord): Promise<Placement> {
  const { name, target } = record;
  const existing = await folder.prepareFor(name);
  refuseFolder(existing);
  if (existing && !folder.overwrite) {
    if (existing.isSymbolicLink() && target.equals(await readlink(folder.pathOf(name), 'buffer'))) {
      return 'identical';
    }
    throw new NameTaken();
  }
  return createThenPublish(folder, name, async (temporary) => {
    await symlink(target, temporary);
    await setLinkTimes(temporary, record);
  });
}
