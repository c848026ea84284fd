import { messageOf } from '../../api/errors.js';
import { type Notice, Report } from '../../files/report.js';
import type { Connection } from '../../index.js';
import { describeTransport } from '../address.js';
import { type Presentation, describeTransfer, show, showStatistics, statusOf } from '../copy/transfer.js';
import { ExitStatus, statusOfFailure } from '../exit-status.js';
import { formatBytes, formatCount, formatNumber } from '../terminal/format.js';
import { describeError, note, print, printError, printJson } from '../terminal/output.js';
import { printable, printablePath } from '../terminal/printable.js';
import { Meter, keepShowing, lineOf, workDone, workInAll } from '../terminal/progress.js';
import { type Login, nameOf } from './hosts.js';

const STATES = ['starting', 'waiting', 'copying', 'done', 'failed'] as const;
/** Warnings that are remembered, so that what every host has to say is said once. */
const MAX_WARNINGS = 1000;

/** The copy to one host of many. It is 'waiting' while another host writes to the same folder. */
export interface HostCopy {
  readonly login: Login;
  readonly name: string;
  readonly report: Report;
  state: (typeof STATES)[number];
  connection?: Connection;
  /** Why it did not run to its end. */
  error?: unknown;
  /** From the start of the job to its own end. */
  seconds: number;
}

/** Why a host does not have all that was asked, if it has not. */
function faultOf({ error, report }: HostCopy): string | undefined {
  if (error !== undefined) return messageOf(error);
  const first = report.problems.find(({ outcome }) => outcome === 'failed');
  const count = formatCount(report.problemCounts.failed, 'file');
  if (report.problemCounts.failed === 0) return undefined;
  return `${count} failed${first ? `, such as "${printablePath(first.path)}": ${first.reason}` : ''}.`;
}

const statusOfHost = (host: HostCopy) =>
  host.state === 'failed' ? ExitStatus.failure : statusOf(host.report);

/** Tells the user of a copy to many hosts: as it goes, and at its end. */
export class HostsDisplay {
  readonly hosts: HostCopy[];
  readonly #presentation: Presentation;
  readonly #interrupt: AbortSignal;
  readonly #start = performance.now();
  readonly #warnings = new Set<string>();
  #meter: Meter | undefined;

  constructor(logins: readonly Login[], presentation: Presentation, interrupt: AbortSignal) {
    this.#presentation = presentation;
    this.#interrupt = interrupt;
    this.hosts = logins.map((login) => {
      const name = nameOf(login);
      const report = new Report((notice) => this.#show(notice, `${printable(name)}: `));
      return { login, name, report, state: 'starting', seconds: 0 };
    });
  }

  /** Warns of something that concerns the job, not one host's copy. */
  warn(text: string): void {
    this.#show({ kind: 'warning', text }, '');
  }

  /** A host's copy has run to its end, or has met `error`. */
  end(host: HostCopy, error?: unknown): void {
    Object.assign(host, { error, seconds: this.#seconds() });
    host.state = faultOf(host) === undefined ? 'done' : 'failed';
    if (error === undefined || this.#interrupt.aborted) return;
    this.#meter = undefined;
    // The summary says it too, but that may be an hour away.
    if (!this.#presentation.quiet && this.hosts.some(({ state }) => state !== 'done' && state !== 'failed'))
      printError(`${host.name} is left out. ${messageOf(error)}`);
  }

  async during(work: Promise<void>): Promise<void> {
    await work.finally(this.#presentation.quiet ? undefined : keepShowing(() => this.#progress()));
  }

  /** Prints the outcome, and returns the exit status. `bytesSent` have left the source. */
  conclude(bytesSent: number): number {
    const { hosts } = this;
    const failed = hosts.filter(({ state }) => state === 'failed');
    const interrupt: unknown = failed.length > 0 ? this.#interrupt.reason : undefined;
    const statuses = new Set(hosts.map(statusOfHost));
    const worst = statuses.has(ExitStatus.failure) ? ExitStatus.failure : Math.max(...statuses);
    const status = interrupt ? statusOfFailure(interrupt) : worst;
    const { json, quiet, itemizes } = this.#presentation;
    for (const { name, report } of hosts) showStatistics(report, this.#presentation, `${printable(name)}: `);
    if (!json && !quiet && failed.length < hosts.length) (itemizes ? note : print)(this.#summary(bytesSent));
    const tally = `${formatNumber(failed.length)} of ${formatCount(hosts.length, 'host')}`;
    if (interrupt) printError(`${messageOf(interrupt)} ${tally} did not finish.`);
    else if (failed.length > 0)
      printError(`${tally} failed. The same command again copies only what they lack.`);
    for (const host of failed)
      if (!interrupt || host.error !== interrupt) note(printable(`  ${host.name}: ${faultOf(host)}`));
    if (json) this.#printJson(status, bytesSent, interrupt);
    return status;
  }

  #seconds(): number {
    return (performance.now() - this.#start) / 1000;
  }

  #show(notice: Notice, prefix: string): void {
    if (notice.kind === 'warning') {
      if (this.#warnings.has(notice.text)) return;
      if (this.#warnings.size < MAX_WARNINGS) this.#warnings.add(notice.text);
    }
    show(notice, this.#presentation, prefix);
  }

  /** The whole job, how many hosts are in each state, and the host that has the most left to do. */
  #progress(): string[] {
    const live = this.hosts.filter(({ error }) => error === undefined);
    // Every host gets the same tree, so the first count serves for all.
    const totals = live.find(({ report }) => report.totals)?.report.totals;
    for (const { report } of live) report.totals ??= totals;
    this.#meter ??= new Meter(live.map(({ report }) => report));
    const counts = STATES.flatMap((each) => {
      const { length } = this.hosts.filter(({ state }) => state === each);
      return length > 0 ? `${formatNumber(length)} ${each}` : [];
    });
    const lines = [
      lineOf(this.#meter.read(), ''),
      `${formatCount(this.hosts.length, 'host')}: ${counts.join(', ')}`,
    ];
    const left = ({ report }: HostCopy) =>
      (totals ? workInAll(report) : -report.spared.bytes) - workDone(report);
    const [slowest] = live
      .filter(({ state }) => state === 'copying')
      .sort((one, other) => left(other) - left(one));
    if (!slowest) return lines;
    const { name, report } = slowest;
    const share = Math.min(100, Math.floor((100 * workDone(report)) / workInAll(report)));
    const fields = [
      `slowest: ${printable(name)}`,
      share >= 0 ? `${share}%` : formatBytes(report.progress.bytes),
    ];
    return [...lines, lineOf({ fields }, printablePath(report.currentPath ?? Buffer.of()))];
  }

  #summary(bytesSent: number): string {
    const done = this.hosts.filter(({ state }) => state === 'done');
    const sum = (part: (report: Report) => number | undefined) =>
      done.reduce((total, { report }) => total + (part(report) ?? 0), 0);
    const share = done.length < this.hosts.length ? `${formatNumber(done.length)} of ` : '';
    const whom = share + formatCount(this.hosts.length, 'host');
    const files = formatCount(
      sum(({ arrived }) => arrived?.files),
      'file',
    );
    const amount = `${files} and ${formatBytes(sum(({ arrived }) => arrived?.bytes))} in all`;
    const others = Object.entries({
      'already there': sum(({ arrived }) => arrived?.identical),
      deleted: sum(({ arrived }) => arrived?.deleted),
      'kept or skipped': sum(({ problemCounts: { kept, skipped, vanished } }) => kept + skipped + vanished),
    }).flatMap(([label, count]) => (count > 0 ? `${formatNumber(count)} ${label}` : []));
    if (this.#presentation.dryRun)
      return [`Dry run on ${whom}, nothing changed: ${amount}`, ...others].join('; ');
    const over = new Set(done.flatMap(({ connection }) => (connection ? describeTransport(connection) : [])));
    const sent = `Sent to ${whom} over ${[...over].join(', ')}: ${amount}, in ${this.#seconds().toFixed(1)} s`;
    return [sent, `${formatBytes(bytesSent)} left this host`, ...others].join('; ');
  }

  #printJson(status: number, bytesSent: number, interrupt: unknown): void {
    const hosts = this.hosts.map((host) => {
      const { login, connection, report, seconds, error } = host;
      const fault = error ?? faultOf(host);
      return {
        ...{ host: login.host, user: login.user, ok: statusOfHost(host) === ExitStatus.success },
        ...describeTransfer(connection, report, seconds),
        error: fault === undefined ? undefined : describeError(fault),
      };
    });
    printJson({
      ...{ ok: status === ExitStatus.success, seconds: this.#seconds(), bytesSent, hosts },
      warnings: this.#warnings.size > 0 ? [...this.#warnings] : undefined,
      error: interrupt ? describeError(interrupt) : undefined,
    });
  }
}
