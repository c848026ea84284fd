import type { Report } from '../../files/report.js';
import { formatBytes, formatCount, formatDuration } from './format.js';
import { eraseStatus, isTerminal, note, showStatus } from './output.js';
import { printablePath } from './printable.js';

const REDRAW_INTERVAL = 200;
const PLAIN_LINE_INTERVAL = 5000;
/** Milliseconds over which the rate is taken. */
const RATE_WINDOW = 5000;
const BAR_WIDTH = 20;
/** What a file costs beyond its bytes, roughly, so that a tree of empty files still shows progress. */
const BYTES_PER_FILE = 4096;

/** The part of a report that shows how far its transfer is. */
export type Headway = Pick<Report, 'totals' | 'spared' | 'progress'>;

/** Some figures, and the share that is done where that is known. */
export interface Reading {
  fields: string[];
  fraction?: number;
}

const workOf = ({ bytes, files }: { bytes: number; files: number }) => bytes + files * BYTES_PER_FILE;

/** The work that has been done, in bytes or their worth. */
export const workDone = ({ progress, spared }: Headway) => workOf(progress) + spared.files * BYTES_PER_FILE;
/** All the work, or NaN until the tree has been counted. */
export const workInAll = ({ totals, spared }: Headway) => (totals ? workOf(totals) - spared.bytes : NaN);

/** Reads the progress of some transfers, as one. */
export class Meter {
  readonly #transfers: readonly Headway[];
  #samples: { time: number; bytes: number; work: number }[];

  constructor(transfers: readonly Headway[]) {
    this.#transfers = transfers;
    this.#samples = [this.#sample()];
  }

  read(): Reading {
    const now = this.#sample();
    const then = this.#samples[0] ?? now;
    this.#samples = [...this.#samples.filter(({ time }) => now.time - time < RATE_WINDOW), now];
    const seconds = (now.time - then.time) / 1000;
    const rate = `${formatBytes((now.bytes - then.bytes) / seconds)}/s`;
    const totalWork = this.#sum(workInAll);
    if (!(totalWork > 0)) {
      const files = this.#sum(({ progress, spared }) => progress.files + spared.files);
      return { fields: [`${formatBytes(now.bytes)} in ${formatCount(files, 'file')} so far`, rate] };
    }
    const fraction = Math.min(now.work / totalWork, 1);
    const secondsLeft = ((totalWork - now.work) * seconds) / (now.work - then.work);
    const outlook = Number.isFinite(secondsLeft) ? `${formatDuration(secondsLeft)} left` : 'stalled';
    const fields = [
      `${Math.floor(fraction * 100)}%`.padStart(4),
      `${formatBytes(now.bytes)} of ${formatBytes(this.#sum(({ totals, spared }) => (totals?.bytes ?? 0) - spared.bytes))}`,
      rate,
      fraction === 1 ? 'syncing' : outlook,
    ];
    return { fields, fraction };
  }

  #sum(part: (each: Headway) => number): number {
    return this.#transfers.reduce((total, each) => total + part(each), 0);
  }

  #sample() {
    const bytes = this.#sum(({ progress }) => progress.bytes);
    return { time: performance.now(), bytes, work: this.#sum(workDone) };
  }
}

/** A reading as one line: on a terminal with a bar, and with as much of `subject` as fits. */
export function lineOf({ fields, fraction }: Reading, subject: string): string {
  if (!isTerminal(process.stderr)) return [...fields, subject].join('  ').trim();
  const columns = (process.stderr.columns || 80) - 1;
  let line = fields.join('  ');
  const barWidth = Math.min(BAR_WIDTH, columns - line.length - 3);
  if (fraction !== undefined && barWidth >= 5) {
    line = `[${'#'.repeat(Math.floor(fraction * barWidth)).padEnd(barWidth, '-')}] ${line}`;
  }
  const room = columns - line.length - 2;
  if (subject.length <= room) return `${line}  ${subject}`;
  return room >= 8 ? `${line}  ...${subject.slice(3 - room)}` : line;
}

/** Draws `lines` again and again on a terminal, and elsewhere prints them now and then. The result stops that. */
export function keepShowing(lines: () => string[]): () => void {
  const timer = isTerminal(process.stderr)
    ? setInterval(() => showStatus(lines()), REDRAW_INTERVAL)
    : setInterval(() => note(lines().join('; ')), PLAIN_LINE_INTERVAL);
  return () => {
    clearInterval(timer);
    eraseStatus();
  };
}

/** Shows the transfers under way, as one. */
export class ProgressDisplay {
  readonly #reports = new Set<Report>();
  #stop: (() => void) | undefined;

  async during(report: Report, transfer: () => Promise<void>): Promise<void> {
    this.#reports.add(report);
    this.#restart();
    try {
      await transfer();
    } finally {
      this.#reports.delete(report);
      this.#restart();
    }
  }

  #restart(): void {
    this.#stop?.();
    const reports = [...this.#reports];
    const [first] = reports;
    if (!first) return;
    const meter = new Meter(reports);
    const subject = () =>
      reports.length > 1 ? `${reports.length} senders` : printablePath(first.currentPath ?? Buffer.of());
    this.#stop = keepShowing(() => [lineOf(meter.read(), subject())]);
  }
}
