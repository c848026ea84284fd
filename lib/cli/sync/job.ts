import { fstatSync } from 'node:fs';
import { protocolError } from '../../api/errors.js';
import type { TransferOptions } from '../../files/protocol/channel.js';
import { openDestination } from '../../files/destination/destination.js';
import { withHeadStart } from '../../files/send/head-start.js';
import type { CopyOptions } from '../../files/options.js';
import { compileExclusion } from '../../files/patterns.js';
import { receiveToPipe } from '../../files/receive/pipe-receiver.js';
import { receiveFiles } from '../../files/receive/receiver.js';
import { sendFiles } from '../../files/send/sender.js';
import {
  expandHome,
  expandWildcards,
  meansContents,
  sourcesToSync,
  wasAskedFor,
} from '../../files/send/sources.js';
import { DiskTree, streamTree } from '../../files/send/walk.js';
import type { Connection } from '../../index.js';

/** One end of a copy, ready to run over a connection. */
export type End = (connection: Connection, options: TransferOptions) => Promise<void>;

/**
 * The sending end. Rejects, before anything is started, a path that can never be copied. With `headStart`, it
 * begins to list at once, until that aborts.
 */
export async function sendingEnd(
  job: CopyOptions,
  paths: readonly Buffer[] | 'standard input',
  headStart?: AbortSignal,
): Promise<End> {
  if (paths === 'standard input' && fstatSync(0).isDirectory()) {
    throw new Error('Standard input is a folder. Name it as the source, in place of "-".');
  }
  const source =
    paths === 'standard input'
      ? streamTree(process.stdin, 0o666 & ~process.umask())
      : new DiskTree(await sourcesToSync(paths, job.copyLinks), job.copyLinks, compileExclusion(job.rules));
  const tree = headStart && source instanceof DiskTree ? withHeadStart(source, headStart) : source;
  return (connection, options) => sendFiles(connection, tree, options);
}

/** The receiving end. On a pull, `asked` has the paths that the far end must keep to. */
export function receivingEnd(
  job: CopyOptions,
  destination: Buffer | 'standard output',
  asked?: readonly Buffer[],
): End {
  const { checksum, dryRun, listsChanges } = job;
  const deletes = job.deletes !== undefined;
  if (destination === 'standard output') {
    return (connection, options) => receiveToPipe(connection, process.stdout, { ...options, dryRun });
  }
  return (connection, options) =>
    receiveFiles(connection, {
      ...options,
      listsChanges,
      excludes: compileExclusion(job.rules),
      expects: (name) => !asked || wasAskedFor(asked, name),
      async open(outline) {
        // This would let it set the destination's mode, and have everything else in it deleted.
        if (outline.top && asked && !asked.some(meansContents)) {
          throw protocolError("it sent a folder's contents, which were not asked for");
        }
        return openDestination(destination, outline, { existing: 'update', checksum, deletes, dryRun });
      },
    });
}

/** The end that ssh starts. No shell has seen its paths, so they are expanded here. */
export async function farEnd(role: 'sender' | 'receiver', job: CopyOptions, paths: Buffer[]): Promise<End> {
  const named = paths.map(expandHome);
  if (role === 'receiver') return receivingEnd(job, named[0] ?? Buffer.from('.'));
  return sendingEnd(job, (await Promise.all(named.map(expandWildcards))).flat());
}
