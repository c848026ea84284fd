import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { Deferred } from '../../common/deferred.js';
import { Tasks } from '../../files/concurrency.js';
import { Distribution, type Feed } from '../../files/relay/distribution.js';
import { Turns } from '../../files/relay/place.js';
import { type Context, createContext } from '../../index.js';
import type { Options } from '../command-line.js';
import { FOR_COPYING, withContext } from '../endpoint.js';
import type { SyncSettings } from './flags.js';
import { type HostCopy, HostsDisplay } from './hosts-display.js';
import type { Login } from './hosts.js';
import { type End, sendingEnd } from './job.js';
import type { Route } from './locations.js';
import { type Task, reachFarEnd } from './near-end.js';
import { RemoteShell, type ShellSettings } from './remote-shell.js';

/** sshd turns away some of the logins beyond this many at once, and a jump host sees them all. */
const STARTS_AT_ONCE = 10;
/** Milliseconds after which a start holds up nothing more. The host joins in when it can. */
const SLOW_START = 2000;

/**
 * Bytes to pin, at least and for each host. A connection takes large buffers where there is room for them, and
 * most of the source's carry only listings.
 */
const PIN_LIMIT = { least: 128 * 2 ** 20, perHost: 128 * 2 ** 10 };

/** What is the same for every host. */
interface Job {
  send: End;
  task: Task;
  shells: ShellSettings;
  options: Options;
  signal: AbortSignal;
}

/** Runs an ordinary copy to each host, whose content the hosts pass on to one another. */
class FanOut {
  readonly #context: Context;
  readonly #job: Job;
  readonly #display: HostsDisplay;
  readonly #distribution: Distribution;
  readonly #turns = new Turns();
  readonly #shells = new Map<HostCopy, RemoteShell>();
  /** For --remove-source-files: how many hosts have stored each file. Unset once a host has been lost. */
  #stored: Map<string, number> | undefined = new Map();
  readonly #feeds = new Map<HostCopy, Feed>();

  constructor(context: Context, job: Job, display: HostsDisplay) {
    this.#context = context;
    this.#job = job;
    this.#display = display;
    this.#distribution = new Distribution(display.hosts.length, (text) => display.warn(text));
  }

  /** Content that has left this host, as pieces or in a host's own stream. */
  get bytesSent(): number {
    const direct = [...this.#feeds].map(([{ report }, feed]) => report.bytesSent - feed.bytesAnnounced);
    return direct.reduce((sum, each) => sum + Math.max(each, 0), this.#distribution.bytesSent);
  }

  async run(): Promise<void> {
    const starts = new Tasks(STARTS_AT_ONCE, () => undefined);
    // The last host to start decides when the job ends, so the others lose nothing by waiting for it. Hosts that
    // keep together are served from one another's memory.
    const allStarted = new Deferred<void>();
    const copies = [];
    for (const host of this.#display.hosts) {
      await starts.vacancy();
      const reached = this.#reach(host);
      void starts.add(
        Promise.race([reached.then(() => undefined), sleep(SLOW_START, undefined, { ref: false })]),
      );
      copies.push(this.#copy(host, reached, allStarted.promise));
    }
    await starts.settle();
    allStarted.resolve();
    await Promise.all(copies);
    await Promise.all([...this.#shells.values()].map((shell) => shell.close()));
  }

  #isLastToStore(version: string): boolean {
    const count = (this.#stored?.get(version) ?? 0) + 1;
    const isLast = count === this.#display.hosts.length;
    if (isLast) this.#stored?.delete(version);
    else this.#stored?.set(version, count);
    return isLast;
  }

  async #reach(host: HostCopy) {
    const { shells, task, options, signal } = this.#job;
    signal.throwIfAborted();
    const shell = new RemoteShell(shells, host.login);
    this.#shells.set(host, shell);
    return reachFarEnd(this.#context, shell, task, options, signal);
  }

  async #copy(host: HostCopy, reached: ReturnType<typeof reachFarEnd>, allStarted: Promise<void>) {
    const fail = (error: unknown) => {
      this.#stored = undefined;
      this.#display.end(host, error);
      void this.#shells.get(host)?.close();
      return undefined;
    };
    const far = await reached.catch(fail);
    if (!far) return;
    const { connection, contact, place, signal } = far;
    host.connection = connection;
    await allStarted;
    host.state = 'waiting';
    await this.#turns.take(place ?? { entry: host.name }, async () => {
      const feed = this.#distribution.add({ name: host.name, connection, contact });
      this.#feeds.set(host, feed);
      host.state = 'copying';
      await this.#job
        .send(connection, {
          report: host.report,
          feed,
          signal,
          mayRemove: (version) => this.#isLastToStore(version),
        })
        .then(() => this.#display.end(host), fail);
      return host.error === undefined;
    });
  }
}

/** Copies to each of `logins`, and resolves to the exit status. */
export async function copyToHosts(
  { sources, destination }: Route,
  logins: Login[],
  shells: ShellSettings,
  options: Options,
  { copy: job, display: style }: SyncSettings,
  signal: AbortSignal,
): Promise<number> {
  // The hosts' state outlives collections, so V8 would enlarge its young generation by 30 MB, which gains no speed.
  setFlagsFromString('--semi-space-growth-factor=1');
  const send = await sendingEnd(job, sources);
  const task: Task = { role: 'relay', paths: [destination], job };
  const copy = async (context: Context) => {
    const display = new HostsDisplay(
      logins,
      { ...options, ...style, dryRun: job.dryRun, heading: '' },
      signal,
    );
    const fanOut = new FanOut(context, { send, task, shells, options, signal }, display);
    await display.during(fanOut.run());
    return display.conclude(fanOut.bytesSent);
  };
  const pinLimit = Math.max(PIN_LIMIT.least, logins.length * PIN_LIMIT.perHost);
  const hasMore = createContext().stats().pinLimit > pinLimit;
  return withContext(options, copy, { ...FOR_COPYING, ...(hasMore && { pinLimit }) });
}
