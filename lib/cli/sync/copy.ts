import { addon } from '../../binding/addon.js';
import { localPair } from '../../files/protocol/connection.js';
import { Report } from '../../files/report.js';
import { describeTransport } from '../address.js';
import type { Options } from '../command-line.js';
import { withCopyingContext } from '../endpoint.js';
import { type Presentation, reportTransfer } from '../copy/transfer.js';
import type { SyncSettings } from './flags.js';
import { type End, receivingEnd, sendingEnd } from './job.js';
import type { Route } from './locations.js';
import { reachFarEnd } from './near-end.js';
import type { RemoteShell } from './remote-shell.js';

/** Runs both ends in this process, so that a local copy needs no RDMA device. */
function copyLocally(sender: End, receiver: End, presentation: Presentation, signal: AbortSignal) {
  const [outgoing, incoming] = localPair();
  return reportTransfer(undefined, presentation, async (report) => {
    const sent = sender(outgoing, { report: new Report(() => undefined), signal }).catch(() => undefined);
    // The receiver hears of everything that the sender does, its failure included.
    await receiver(incoming, { report, signal }).finally(() => sent);
  });
}

/** Makes the copy, through `shell` if a side is remote, and resolves to the exit status. */
export async function copyAlong(
  route: Route,
  shell: RemoteShell | undefined,
  options: Options,
  { copy: job, display }: SyncSettings,
  signal: AbortSignal,
): Promise<number> {
  const { sources, destination, remote } = route;
  const presentation = {
    ...options,
    ...display,
    dryRun: job.dryRun,
    outputIsData: route.toStandardOutput,
    heading: 'Copied',
  };
  const sender = (headStart?: AbortSignal) =>
    sendingEnd(job, route.fromStandardInput ? 'standard input' : sources, headStart);
  const receiver = (asked?: Buffer[]) =>
    receivingEnd(job, route.toStandardOutput ? 'standard output' : destination, asked);
  if (!remote || !shell) return copyLocally(await sender(), receiver(), presentation, signal);

  const isPull = remote.role === 'sender';
  const ended = new AbortController();
  const end = isPull ? receiver(sources) : await sender(ended.signal);
  const task = { role: remote.role, paths: isPull ? sources : [destination], job };
  return withCopyingContext(options, async (context) => {
    // It would load on first use, but now is while ssh logs in.
    addon();
    const far = await reachFarEnd(context, shell, task, options, signal);
    const { connection } = far;
    const heading = `${isPull ? 'Received from' : 'Sent to'} ${remote.host} over ${describeTransport(connection)}`;
    return reportTransfer(connection, { ...presentation, heading }, (report) =>
      end(connection, { report, signal: far.signal }),
    );
  }).finally(() => ended.abort());
}
