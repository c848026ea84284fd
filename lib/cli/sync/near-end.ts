import { randomBytes } from 'node:crypto';
import { onAbort } from '../../common/abort.js';
import { RELEASE, isOlder } from '../../common/release.js';
import type { Context } from '../../index.js';
import { type Options, transportOf } from '../command-line.js';
import { type SyncRequest, networkIdentity, readLine, requestLine } from './bootstrap.js';
import { WITHOUT_RDMA, dialFarEnd } from './dial.js';
import type { RemoteShell } from './remote-shell.js';

/** What a far end is to do. */
export type Task = Pick<SyncRequest, 'role' | 'paths' | 'job'>;

function checkRelease(host: string, { release }: { release: string }): void {
  if (release === RELEASE) return;
  const older = isOlder(release, RELEASE) ? `The one on ${host}` : 'The one here';
  throw new Error(
    `${host} has version ${release} of pindown, and this host has ${RELEASE}. ${older} is older. Install the same release at both ends.`,
  );
}

/** Gives the far end its task, and connects to it. The result's `signal` also aborts if it falls silent. */
export async function reachFarEnd(
  context: Context,
  shell: RemoteShell,
  task: Task,
  options: Options,
  interrupt: AbortSignal,
) {
  const signal = AbortSignal.any([interrupt, shell.silent]);
  const { host } = shell;
  const secret = randomBytes(32).toString('hex');
  const request = requestLine({
    ...task,
    ...{ secret, network: networkIdentity() },
    // A device and its GIDs belong to one host. The rest describe the fabric.
    options: {
      ...{ host: options.host, port: options.port, transport: transportOf(options), pkey: options.pkey },
      ...{ 'traffic-class': options['traffic-class'], 'service-level': options['service-level'] },
      'no-encrypt': options['no-encrypt'],
    },
  });
  checkRelease(host, readLine.hello(await shell.read('hello', signal)));
  shell.write(request);
  const { listening, place, error } = readLine.answer(await shell.read('answer', signal));
  if (!listening) {
    const remedy = error?.code === 'ERR_RDMA_NO_DEVICE' ? ` ${WITHOUT_RDMA}` : '';
    throw Object.assign(new Error(`On ${host}: ${error?.message}${remedy}`), { code: error?.code });
  }
  const contact = { host, listening, secret };
  const connection = await dialFarEnd(context, contact, options, signal);
  // There is nobody to take leave of.
  onAbort(shell.silent, () => connection.destroy());
  return { connection, contact, place, signal };
}
