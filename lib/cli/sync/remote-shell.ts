import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { abortable } from '../../common/abort.js';
import { Deferred } from '../../common/deferred.js';
import { type Options, UsageError } from '../command-line.js';
import { note } from '../terminal/output.js';
import { printable } from '../terminal/printable.js';
import type { Login } from './hosts.js';

/** Begins each of the far end's lines, which tells them from whatever a login script prints. */
export const MARKER = '#pindown-sync# ';
/** What the far end says now and then, and as its last word. */
export const SIGNS = { alive: 'alive', ended: 'ended' } as const;

/** Milliseconds that ssh gets to end by itself, and to finish what it was saying. */
const GRACE = 3000;
const LAST_WORDS = 200;
/** Seconds. One host of many must not keep the job open for ever. */
const TIMEOUT_IN_LIST = 30;
const NO_SUCH_PROGRAM = 125;
const SSH_FAILED = 255;
/** Node undoes nohup for its children, so ssh is shielded here. It is ended by `close` in any case. */
const LAUNCHER = `trap '' HUP; command -v "$1" >/dev/null || exit ${NO_SUCH_PROGRAM}; exec "$@"`;

/** How far ends are started. */
export interface ShellSettings {
  /** ssh and its flags. */
  command: string[];
  remoteCommand: string;
  /** Seconds of silence after which a far end is given up. 0 is for ever. */
  timeout: number;
  /** Where there are several hosts, what ssh says needs the host's name. */
  namesHost: boolean;
}

/** Splits the value of --rsh as rsync does: at spaces, except within quotes, where a doubled one is itself. */
export function splitCommand(command: string): string[] {
  const quoted = /'(?:[^']|'')*'|"(?:[^"]|"")*"/g;
  const words = command.match(new RegExp(`(?:${quoted.source}|[^\\s'"])+`, 'g')) ?? [];
  if (words.length === 0 || /['"]/.test(command.replace(quoted, ''))) {
    throw new UsageError('--rsh needs a command, with every quote closed.');
  }
  const unquote = (text: string) => text.slice(1, -1).replaceAll(text.charAt(0).repeat(2), text.charAt(0));
  return words.map((word) => word.replace(quoted, unquote));
}

/** What the flags say of starting far ends. Throws a UsageError. */
export function shellSettings(options: Options, isList: boolean): ShellSettings {
  const { rsh = 'ssh', 'remote-command': remoteCommand = 'pindown' } = options;
  const { timeout = String(isList ? TIMEOUT_IN_LIST : 0) } = options;
  if (!/^\d+$/.test(timeout)) throw new UsageError(`--timeout is in whole seconds, not "${timeout}".`);
  return { command: splitCommand(rsh), remoteCommand, timeout: Number(timeout), namesHost: isList };
}

/** ssh, or what stands in for it, running the far end. What it says on standard error is passed on. */
export class RemoteShell {
  readonly host: string;
  readonly #settings: ShellSettings;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #exited: Promise<number | string>;
  readonly #closed: Promise<unknown>;
  readonly #outputEnded = new Deferred<undefined>();
  readonly #lines = { hello: new Deferred<string>(), answer: new Deferred<string>() };
  readonly #unheard = Object.values(this.#lines);
  readonly #silence = new AbortController();
  /** Aborts when the far end has given no sign of life for the timeout. */
  readonly silent: AbortSignal = this.#silence.signal;
  readonly #watch: NodeJS.Timeout | undefined;
  /** Counted in ticks, so that a pause of this process is not held against the far end. */
  #silentSeconds = 0;
  #farEnd: 'starting' | 'running' | 'ended' = 'starting';
  #lastWords = '';
  #closing: Promise<void> | undefined;

  constructor(settings: ShellSettings, { user, host }: Login) {
    this.host = host;
    this.#settings = settings;
    const login = user === undefined ? [host] : ['-l', user, host];
    // ssh joins the words again for a shell. srun and its kind run them as they are.
    const words = [...settings.remoteCommand.split(' '), 'sync', '--far-end'];
    const child = spawn('/bin/sh', ['-c', LAUNCHER, 'pindown', ...settings.command, ...login, ...words]);
    this.#child = child;
    this.#exited = new Promise((resolve) => {
      child.on('exit', (status, signal) => resolve(status ?? String(signal)));
      child.on('error', (error) => resolve(error.message));
    });
    this.#closed = new Promise((resolve) => child.on('close', resolve));
    if (child.pid === undefined)
      throw new Error(`Cannot start ${settings.command[0]}. Check "ulimit -n -u".`);
    // That it has gone shows in its exit.
    child.stdin.on('error', () => undefined);
    createInterface({ input: child.stdout })
      .on('line', (line) => line.startsWith(MARKER) && this.#hear(line.slice(MARKER.length)))
      .on('close', () => this.#outputEnded.resolve(undefined));
    createInterface({ input: child.stderr }).on('line', (line) => {
      this.#lastWords = line.replaceAll('\t', ' ');
      note(printable(settings.namesHost ? `${host}: ${this.#lastWords}` : this.#lastWords));
    });
    if (settings.timeout > 0) this.#watch = setInterval(() => this.#countSilence(), 1000);
  }

  write(line: string): void {
    this.#child.stdin.write(line);
  }

  /** One of the far end's two lines. Rejects with the likely cause if it ends first. */
  async read(which: 'hello' | 'answer', signal: AbortSignal): Promise<string> {
    signal.throwIfAborted();
    const line = await abortable(
      Promise.race([this.#lines[which].promise, this.#outputEnded.promise]),
      signal,
    );
    if (line === undefined) throw new Error(await abortable(this.#whyEnded(), signal));
    return line;
  }

  /** Ends the far end, and then ssh if that is stuck. */
  close(): Promise<void> {
    return (this.#closing ??= this.#end());
  }

  async #end(): Promise<void> {
    const child = this.#child;
    clearInterval(this.#watch);
    // An empty line asks it to stop. Through a terminal, the end of its input would not reach it.
    child.stdin.end('\n');
    const isListening = this.#farEnd !== 'starting' && !this.silent.aborted;
    // An ssh that outlasts a far end that has ended is the master of a connection that others still use.
    if (!(isListening && ((await this.#exitsWithin(GRACE)) || this.#farEnd === 'ended'))) {
      child.kill('SIGTERM');
      // A stopped process acts on that only once it runs.
      child.kill('SIGCONT');
      if (!(await this.#exitsWithin(GRACE))) child.kill('SIGKILL');
      await this.#exited;
    }
    child.unref();
    // A shared connection's master process may hold these open for hours.
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream.destroy();
  }

  #exitsWithin(milliseconds: number): Promise<boolean> {
    return Promise.race([this.#exited.then(() => true), sleep(milliseconds, false, { ref: false })]);
  }

  #hear(line: string): void {
    this.#silentSeconds = 0;
    this.#farEnd = line === SIGNS.ended ? 'ended' : 'running';
    if (line !== SIGNS.alive && line !== SIGNS.ended) this.#unheard.shift()?.resolve(line);
  }

  #countSilence(): void {
    const { timeout, command } = this.#settings;
    if (this.#silentSeconds++ < timeout) return;
    const fault =
      this.#farEnd === 'starting'
        ? `${command[0]} did not start pindown on ${this.host} within ${timeout} s`
        : `${this.host} gave no sign of life for ${timeout} s`;
    this.#silence.abort(
      new Error(`${fault}. It may be stopped, hung or cut off. If it is only slow, raise --timeout.`),
    );
  }

  async #whyEnded(): Promise<string> {
    const status = await this.#exited;
    await Promise.race([this.#closed, sleep(LAST_WORDS)]);
    const { host } = this;
    const { command, remoteCommand, namesHost } = this.#settings;
    const [program] = command;
    if (status === NO_SUCH_PROGRAM) {
      return `Cannot run "${program}". Install it, or name another remote shell with --rsh.`;
    }
    // csh and srun have statuses of their own for this.
    if (status === 126 || status === 127 || /Command not found|execve\(\)/.test(this.#lastWords)) {
      return /^\w+=/.test(remoteCommand) && this.#lastWords.includes('=')
        ? `${host} cannot run "${remoteCommand}", since only some shells take VARIABLE=value. Put "env" before it.`
        : `${host} cannot run "${remoteCommand}". Install pindown there. If it is installed, it or node is not on the PATH that ssh gives a command: use --remote-command "/path/to/node /path/to/pindown".`;
    }
    // Among many hosts, its own words have scrolled away by the time of the summary.
    const words = namesHost && this.#lastWords ? ` (${this.#lastWords.slice(0, 200)})` : '';
    if (status === SSH_FAILED)
      return `${program} failed${words}. Check that "${program} ${host} true" works.`;
    return `"${remoteCommand}" on ${host} ended (${status}) before it was ready${words}. Check that "${command.join(' ')} ${host} ${remoteCommand} --version" prints a version, and that no login script reads standard input.`;
  }
}
