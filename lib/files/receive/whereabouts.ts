import { realpath } from 'node:fs/promises';
import { hostname } from 'node:os';
import type { Folder } from '../destination/folder.js';
import { bootId, factsOf, fromLatin1, identityOf, foldersAlong } from '../fs/file-system.js';
import { system } from '../fs/system-calls.js';
import type { TransferRecord } from '../protocol/records.js';

/** The record that lets the sender begin. It says where `root` is, so that a copy never runs over its source. */
export async function whereabouts(root: Folder | undefined): Promise<TransferRecord<'ready'>> {
  const ready: TransferRecord<'ready'> = {
    kind: 'ready',
    bootId: bootId(),
    host: hostname(),
    folder: '',
    inodes: [],
  };
  if (!root) return ready;
  const stats = await root.stat();
  // The folders above it may be closed to this user.
  const path = await realpath(root.pathOf(Buffer.of()), 'latin1').catch(() => '/');
  const above = foldersAlong(path)
    .slice(0, -1)
    .map((each) => system.lstat(fromLatin1(each)).catch(() => undefined));
  const inodes = [...(await Promise.all(above)), stats].map((each) => String(each?.ino ?? 0));
  return {
    ...ready,
    folder: identityOf(stats),
    changed: factsOf(stats).changed,
    path: fromLatin1(path),
    inodes,
  };
}
