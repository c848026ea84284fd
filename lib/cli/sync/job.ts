import { protocolError } from '../../api/errors.js';
import type { TransferConnection } from '../../files/protocol/connection.js';
import { Policy } from '../../files/destination/policy.js';
import { openDestination } from '../../files/destination/destination.js';
import { asLatin1, fromLatin1 } from '../../files/fs/file-system.js';
import { withHeadStart } from '../../files/send/head-start.js';
import type { CopyOptions } from '../../files/options.js';
import { compileExclusion } from '../../files/patterns.js';
import { receiveToPipe } from '../../files/receive/pipe-receiver.js';
import { type ReceiveOptions, receiveFiles } from '../../files/receive/receiver.js';
import { expandDestination, expandSources, expectationOf } from '../../files/send/remote-paths.js';
import { type SendOptions, sendFiles } from '../../files/send/sender.js';
import { namesDescriptor, refuseDescriptor, sourcesToSync } from '../../files/send/sources.js';
import { type Tree, streamTree } from '../../files/send/tree.js';
import { DiskTree } from '../../files/send/walk.js';
import { openInput, openOutput, syncOutput } from './standard-streams.js';

/** One end of a copy, ready to run over a connection. A sending end may run over several at once. */
export type End = (
  connection: TransferConnection,
  options: SendOptions & Pick<ReceiveOptions, 'relay'>,
) => Promise<void>;

const endFor =
  (tree: Tree): End =>
  (connection, options) =>
    sendFiles(connection, tree, options);

/**
 * The sending end. Rejects, before anything is started, a path that can never be copied. With `headStart`, it
 * begins to list at once, until that aborts.
 */
export async function sendingEnd(
  job: CopyOptions,
  paths: readonly Buffer[] | 'standard input',
  headStart?: AbortSignal,
): Promise<End> {
  if (paths === 'standard input') return endFor(streamTree(openInput(), job));
  for (const path of paths) await refuseDescriptor(path, job.copyLinks);
  const tree = new DiskTree(sourcesToSync(paths.map(asLatin1), job), job);
  return endFor(headStart ? withHeadStart(tree, headStart) : tree);
}

/** The receiving end. On a pull, `asked` has the paths that the far end must keep to. */
export function receivingEnd(
  job: CopyOptions,
  destination: Buffer | 'standard output',
  asked?: readonly Buffer[],
): End {
  const policy = new Policy(job, 'update');
  if (destination === 'standard output') {
    const output = openOutput();
    return (connection, options) =>
      receiveToPipe(connection, output, { ...options, policy }).then(syncOutput);
  }
  const expects = asked && expectationOf(asked.map(asLatin1), job);
  return (connection, options) =>
    receiveFiles(connection, {
      ...options,
      policy,
      excludes: compileExclusion(job.rules),
      expects,
      async open(outline) {
        // This would let it set the destination's mode, and have everything else in it deleted.
        if (outline.top && expects?.('', outline.top.isImplied ?? false) === false) {
          throw protocolError("it sent a folder's contents, which were not asked for");
        }
        if (await namesDescriptor(destination)) {
          throw new Error(
            `"${destination.toString()}" stands for an open pipe or file, and the link to it would be replaced. To write to standard output, use "-".`,
          );
        }
        return openDestination(destination, outline, policy);
      },
    });
}

/** What a remote destination means on this host. */
export async function farDestination([typed]: Buffer[]): Promise<Buffer> {
  return fromLatin1(await expandDestination(typed ? asLatin1(typed) : '.'));
}

/** The end that ssh starts. No shell has seen its paths, so they are expanded here. */
export async function farEnd(role: 'sender' | 'receiver', job: CopyOptions, paths: Buffer[]): Promise<End> {
  if (role === 'receiver') return receivingEnd(job, await farDestination(paths));
  for (const path of paths) await refuseDescriptor(path, job.copyLinks);
  const expanded = await expandSources(paths.map(asLatin1));
  return endFor(new DiskTree(sourcesToSync(expanded.paths, job), job, expanded.unreadable));
}
