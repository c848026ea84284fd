// Runs both ends of `pindown sync` in this process, which costs a hundredth of starting the command.
import { parseCommandLine } from '../../dist/cli/command-line.js';
import { itemize, statistics } from '../../dist/cli/copy/rsync-output.js';
import { statusOf } from '../../dist/cli/copy/transfer.js';
import { sync } from '../../dist/cli/sync/command.js';
import { readFlags } from '../../dist/cli/sync/flags.js';
import { farEnd, receivingEnd, sendingEnd } from '../../dist/cli/sync/job.js';
import { parseRoute } from '../../dist/cli/sync/locations.js';
import { checkCopyOptions } from '../../dist/files/options.js';
import { localPair } from '../../dist/files/protocol/connection.js';
import { Report } from '../../dist/files/report.js';

/** The end where the command was typed, and the other. */
async function endsOf({ sources, destination, remote }, job, signal) {
  const far = (paths) => farEnd(remote.role, checkCopyOptions(JSON.parse(JSON.stringify(job)), 'job'), paths);
  if (!remote) return [receivingEnd(job, destination), await sendingEnd(job, sources)];
  if (remote.role === 'sender') return [receivingEnd(job, destination, sources), await far(sources)];
  return [await sendingEnd(job, sources, signal), await far([destination])];
}

/** Takes the command's arguments, in Latin-1. Any host is this one. `stdout` has what -i and --stats print. */
export async function syncHere(args) {
  const { operands, flags } = parseCommandLine(
    sync,
    args.map((each) => Buffer.from(each, 'latin1')),
  );
  const route = await parseRoute(operands);
  const { copy, display } = readFlags(flags);
  const [lines, faults] = [[], []];
  const report = new Report((notice) => {
    if (notice.kind === 'change') lines.push(itemize(notice, route.remote?.role === 'receiver'));
    if (notice.kind === 'problem') faults.push(`${notice.outcome} "${notice.path}": ${notice.reason}`);
  });
  const ended = new AbortController();
  const { signal } = ended;
  let status = 1;
  try {
    const [near, far] = await endsOf(route, copy, signal);
    const [ours, theirs] = localPair();
    const other = far(theirs, { report: new Report(() => undefined), signal }).catch(() => undefined);
    await near(ours, { report, signal }).finally(() => other);
    status = statusOf(report);
    if (display.stats) lines.push(...statistics(report.arrived, report.bytesSent, display.humanReadable));
  } catch (error) {
    faults.push(error.message);
  }
  ended.abort();
  return { status, report, stdout: lines.join('\n'), stderr: faults.join('\n') };
}
