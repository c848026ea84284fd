import type { Report } from '../../files/report.js';
import { formatBytes, formatCount, formatDuration } from './format.js';
import { eraseStatusLine, isTerminal, note, showStatusLine } from './output.js';
import { printablePath } from './printable.js';

const REDRAW_INTERVAL = 200;
const PLAIN_LINE_INTERVAL = 5000;
/** Milliseconds over which the rate is taken. */
const RATE_WINDOW = 5000;
const BAR_WIDTH = 20;
/** What a file costs beyond its bytes, roughly, so that a tree of empty files still shows progress. */
const BYTES_PER_FILE = 4096;

interface Sample {
  time: number;
  bytes: number;
  work: number;
}

const workOf = ({ bytes, files }: { bytes: number; files: number }) => bytes + files * BYTES_PER_FILE;

/** Shows the transfers under way, as one: a bar on a terminal, and otherwise a plain line now and then. */
export class ProgressDisplay {
  readonly #reports = new Set<Report>();
  readonly #onTerminal = isTerminal(process.stderr);
  #samples: Sample[] = [];
  #timer: NodeJS.Timeout | undefined;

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
    clearInterval(this.#timer);
    eraseStatusLine();
    if (this.#reports.size === 0) return;
    this.#samples = [this.#sample()];
    this.#timer = setInterval(() => this.#show(), this.#onTerminal ? REDRAW_INTERVAL : PLAIN_LINE_INTERVAL);
  }

  /** NaN where any transfer does not know its part. */
  #sum(part: (report: Report) => number | undefined): number {
    return [...this.#reports].reduce((sum, report) => sum + (part(report) ?? NaN), 0);
  }

  #sample(): Sample {
    return {
      time: performance.now(),
      bytes: this.#sum(({ progress }) => progress.bytes),
      work: this.#sum(({ progress, spared }) => workOf(progress) + spared.files * BYTES_PER_FILE),
    };
  }

  #show(): void {
    const now = this.#sample();
    const then = this.#samples[0] ?? now;
    this.#samples = [...this.#samples.filter(({ time }) => now.time - time < RATE_WINDOW), now];
    const seconds = (now.time - then.time) / 1000;
    const rate = `${formatBytes((now.bytes - then.bytes) / seconds)}/s`;
    const totalWork = this.#sum(({ totals, spared }) => totals && workOf(totals) - spared.bytes);
    if (!(totalWork > 0)) {
      const files = this.#sum(({ progress, spared }) => progress.files + spared.files);
      return this.#draw([`${formatBytes(now.bytes)} in ${formatCount(files, 'file')} so far`, rate]);
    }
    const fraction = Math.min(now.work / totalWork, 1);
    const secondsLeft = ((totalWork - now.work) * seconds) / (now.work - then.work);
    const outlook = Number.isFinite(secondsLeft) ? `${formatDuration(secondsLeft)} left` : 'stalled';
    const fields = [
      `${Math.floor(fraction * 100)}%`.padStart(4),
      `${formatBytes(now.bytes)} of ${formatBytes(this.#sum(({ totals, spared }) => totals && totals.bytes - spared.bytes))}`,
      rate,
      fraction === 1 ? 'syncing' : outlook,
    ];
    this.#draw(fields, fraction);
  }

  #draw(fields: string[], fraction?: number): void {
    const [{ currentPath } = {}, ...others] = this.#reports;
    const subject =
      others.length > 0 ? `${this.#reports.size} senders` : printablePath(currentPath ?? Buffer.of());
    if (!this.#onTerminal) return note([...fields, subject].join('  ').trim());

    const columns = (process.stderr.columns || 80) - 1;
    let line = fields.join('  ');
    const barWidth = Math.min(BAR_WIDTH, columns - line.length - 3);
    if (fraction !== undefined && barWidth >= 5) {
      line = `[${'#'.repeat(Math.floor(fraction * barWidth)).padEnd(barWidth, '-')}] ${line}`;
    }
    const room = columns - line.length - 2;
    if (subject.length <= room) line += `  ${subject}`;
    else if (room >= 8) line += `  ...${subject.slice(3 - room)}`;
    showStatusLine(line);
  }
}
