import { isUtf8 } from 'node:buffer';
import type { Arrived, Problem } from '../files/records.js';
import { Report } from '../files/report.js';
import type { Connection } from '../index.js';
import { carrierOf, peerOf } from './address.js';
import type { Options } from './command-line.js';
import { ExitStatus, statusOfFailure } from './exit-status.js';
import { formatBytes, formatCount, formatNumber } from './format.js';
import { describeError, note, print, printError, printJson } from './output.js';
import { printable, printablePath } from './printable.js';
import { ProgressDisplay } from './progress.js';

const display = new ProgressDisplay();

function noteProblem({ outcome, path, reason }: Problem): void {
  note(`pindown: ${outcome} "${printablePath(path)}": ${printable(reason)}`);
}

function describeProblem({ outcome, path, reason }: Problem): object {
  const pathBase64 = isUtf8(path) ? undefined : path.toString('base64');
  return { outcome, path: path.toString(), pathBase64, reason };
}

function summarize(heading: string, arrived: Arrived, { problemCounts }: Report, seconds: number): string {
  const { files, folders, links, bytes, identical } = arrived;
  const entries = [formatCount(files, 'file')];
  if (folders > 0) entries.push(formatCount(folders, 'folder'));
  if (links > 0) entries.push(formatCount(links, 'link'));
  const others = Object.entries({ 'already there': identical, ...problemCounts })
    .filter(([, count]) => count > 0)
    .map(([label, count]) => `${formatNumber(count)} ${label}`);
  const speed = `${formatBytes(bytes)} in ${seconds.toFixed(1)} s (${formatBytes(bytes / seconds)}/s)`;
  return [`${heading}: ${[...entries, speed].join(', ')}`, ...others].join('; ');
}

function statusOf({ problemCounts: { kept, skipped, failed } }: Report): number {
  if (failed > 0) return ExitStatus.failure;
  return kept + skipped > 0 ? ExitStatus.incomplete : ExitStatus.success;
}

/** Runs one end of a transfer, shows its progress and outcome, and resolves to its exit status. */
export async function reportTransfer(
  direction: 'Sent to' | 'Received from',
  connection: Connection,
  { json }: Options,
  transfer: (report: Report) => Promise<void>,
): Promise<number> {
  const report = new Report(noteProblem);
  const peer = peerOf(connection);
  const start = performance.now();
  let status: number;
  let error: object | undefined;
  try {
    await display.during(report, () => transfer(report));
    status = statusOf(report);
  } catch (failure) {
    status = statusOfFailure(failure);
    const { message } = (error = describeError(failure));
    printError(`The transfer with ${peer} did not finish. ${message}`);
  }
  const seconds = (performance.now() - start) / 1000;
  if (json) {
    const { transport, device } = connection.info;
    const { files, folders, links, bytes, identical } = report.arrived ?? {};
    printJson({
      ...{ ok: status === ExitStatus.success, peer, transport, device, seconds },
      ...{ files, folders, links, bytes, identical, ...report.problemCounts },
      problems: report.problems.map(describeProblem),
      error,
    });
  } else if (report.arrived && !error) {
    print(summarize(`${direction} ${peer} over ${carrierOf(connection)}`, report.arrived, report, seconds));
  }
  return status;
}
