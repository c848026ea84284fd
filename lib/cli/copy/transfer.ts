import { isUtf8 } from 'node:buffer';
import type { TransferRecord } from '../../files/protocol/records.js';
import { type Arrived, type Notice, Report } from '../../files/report.js';
import type { Connection } from '../../index.js';
import { peerOf } from '../address.js';
import type { Options } from '../command-line.js';
import { ExitStatus, statusOfFailure } from '../exit-status.js';
import type { Display } from '../sync/flags.js';
import { formatBytes, formatCount, formatNumber } from '../terminal/format.js';
import { describeError, note, print, printError } from '../terminal/output.js';
import { printable, printablePath } from '../terminal/printable.js';
import { ProgressDisplay } from '../terminal/progress.js';
import { describeChange, itemize, statistics } from './rsync-output.js';

const display = new ProgressDisplay();

/** How to show a transfer. */
export interface Presentation extends Pick<Options, 'json' | 'quiet'>, Partial<Display> {
  dryRun?: boolean;
  /** Begins the summary, such as "Sent to node7 over mlx5_0". */
  heading: string;
  /** Standard output carries a file, so the results go to standard error. */
  outputIsData?: boolean;
}

/** Lines of text go to standard output, unless that is for JSON or a file's content. */
const outputOf = ({ json, outputIsData }: Presentation) => (json || outputIsData ? note : print);

/** Prints what --stats asks for, if it was given. `prefix` names the host, where there are several. */
export function showStatistics(
  { arrived, bytesSent }: Report,
  presentation: Presentation,
  prefix = '',
): void {
  if (!presentation.stats || !arrived) return;
  for (const line of statistics(arrived, bytesSent, presentation.humanReadable))
    outputOf(presentation)(prefix + line);
}

/** Prints a notice. `prefix` names its host, where there are several. */
export function show(notice: Notice, presentation: Presentation, prefix = ''): void {
  const { quiet, itemizes, isPush = false } = presentation;
  if (notice.kind === 'problem') {
    note(`pindown: ${prefix}${notice.outcome} "${printablePath(notice.path)}": ${printable(notice.reason)}`);
  } else if (notice.kind === 'change') {
    const line = itemizes ? itemize(notice, isPush) : describeChange(notice);
    if (line) outputOf(presentation)(prefix + line);
  } else if (!quiet) {
    note(`pindown: ${prefix}warning: ${printable(notice.text)}`);
  }
}

function describeProblem({ outcome, path, reason }: TransferRecord<'problem'>): object {
  const pathBase64 = isUtf8(path) ? undefined : path.toString('base64');
  return { outcome, path: path.toString(), pathBase64, reason };
}

/** A transfer as --json shows it. */
export function describeTransfer(connection: Connection | undefined, report: Report, seconds: number) {
  const { transport, device } = connection?.info ?? {};
  const { files, folders, links, bytes, identical, deleted } = report.arrived ?? {};
  return {
    ...{ peer: connection && peerOf(connection), transport, device, seconds },
    ...{ files, folders, links, bytes, bytesSent: report.bytesSent, identical, deleted },
    ...report.problemCounts,
    problems: report.problems.map(describeProblem),
    warnings: report.warnings.length > 0 ? report.warnings : undefined,
  };
}

/** The line that ends a transfer. */
export function summarize(
  presentation: Presentation,
  arrived: Arrived,
  report: Report,
  seconds: number,
): string {
  const { files, folders, links, bytes, identical, deleted = 0 } = arrived;
  const entries = [formatCount(files, 'file')];
  if (folders > 0) entries.push(formatCount(folders, 'folder'));
  if (links > 0) entries.push(formatCount(links, 'link'));
  const others = Object.entries({ 'already there': identical, deleted, ...report.problemCounts })
    .filter(([, count]) => count > 0)
    .map(([label, count]) => `${formatNumber(count)} ${label}`);
  if (presentation.dryRun) {
    return [`Dry run, nothing changed: ${[...entries, formatBytes(bytes)].join(', ')}`, ...others].join('; ');
  }
  // Holes, and what an earlier run left, would otherwise make the rate look better than the network.
  if (report.bytesSent < bytes) others.unshift(`only ${formatBytes(report.bytesSent)} had to be sent`);
  const speed = `${formatBytes(bytes)} in ${seconds.toFixed(1)} s (${formatBytes(bytes / seconds)}/s)`;
  return [`${printable(presentation.heading)}: ${[...entries, speed].join(', ')}`, ...others].join('; ');
}

/** The exit status of a transfer that has run to its end. */
export function statusOf({ problemCounts: { kept, skipped, vanished, failed } }: Report): number {
  if (failed > 0) return ExitStatus.failure;
  return kept + skipped + vanished > 0 ? ExitStatus.incomplete : ExitStatus.success;
}

/**
 * Runs one end of a transfer, shows its progress and outcome, and resolves to its exit status. A copy within
 * this process has no `connection` to speak of.
 */
export async function reportTransfer(
  connection: Connection | undefined,
  presentation: Presentation,
  transfer: (report: Report) => Promise<void>,
): Promise<number> {
  const report = new Report((notice) => show(notice, presentation));
  const peer = connection && peerOf(connection);
  const start = performance.now();
  let status: number;
  let error: object | undefined;
  try {
    await (presentation.quiet ? transfer(report) : display.during(report, () => transfer(report)));
    status = statusOf(report);
  } catch (failure) {
    status = statusOfFailure(failure);
    const { message } = (error = describeError(failure));
    printError(`The ${peer ? `transfer with ${peer}` : 'copy'} did not finish. ${message}`);
  }
  const seconds = (performance.now() - start) / 1000;
  showStatistics(report, presentation);
  const output = presentation.outputIsData ? note : print;
  if (presentation.json) {
    const result = {
      ok: status === ExitStatus.success,
      ...describeTransfer(connection, report, seconds),
      error,
    };
    output(printable(JSON.stringify(result)));
  } else if (report.arrived && !error && !presentation.quiet) {
    // Scripts take any output of -i to mean that something changed.
    (presentation.itemizes ? note : output)(summarize(presentation, report.arrived, report, seconds));
  }
  return status;
}
