import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { abortable } from '../../common/abort.js';
import { UsageError } from '../command-line.js';
import { note } from '../terminal/output.js';
import { printable } from '../terminal/printable.js';
import type { Login } from './locations.js';

/** Begins each of the far end's lines, which tells them from whatever a login script prints. */
export const MARKER = '#pindown-sync# ';

/** Milliseconds that ssh gets to end by itself, and to finish what it was saying. */
const GRACE = 3000;
const LAST_WORDS = 200;
const NO_SUCH_PROGRAM = 125;
const SSH_FAILED = 255;
/** Node undoes nohup for its children, so ssh is shielded here. It is ended by `close` in any case. */
const LAUNCHER = `trap '' HUP; command -v "$1" >/dev/null || exit ${NO_SUCH_PROGRAM}; exec "$@"`;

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

/** ssh, or what stands in for it, running the far end. What it says on standard error is passed on. */
export class RemoteShell {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #lines: AsyncIterator<string>;
  readonly #exited: Promise<number | string>;
  readonly #closed: Promise<unknown>;
  readonly #program: string;
  readonly #host: string;
  readonly #remoteCommand: string;
  #isTooOld = false;
  #hasAnswered = false;

  constructor([program = 'ssh', ...flags]: string[], { user, host }: Login, remoteCommand: string) {
    const login = user === undefined ? [host] : ['-l', user, host];
    const command = [program, ...flags, ...login, `${remoteCommand} sync --far-end`];
    const child = spawn('/bin/sh', ['-c', LAUNCHER, 'pindown', ...command]);
    this.#child = child;
    this.#program = program;
    this.#host = host;
    this.#remoteCommand = remoteCommand;
    this.#exited = new Promise((resolve) => {
      child.on('exit', (status, signal) => resolve(status ?? String(signal)));
      child.on('error', (error) => resolve(error.message));
    });
    this.#closed = new Promise((resolve) => child.on('close', resolve));
    // That it has gone shows in its exit.
    child.stdin.on('error', () => undefined);
    this.#lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    createInterface({ input: child.stderr }).on('line', (line) => {
      if (line.includes('"sync" is not a command')) this.#isTooOld = true;
      else note(printable(line.replaceAll('\t', ' ')));
    });
  }

  write(line: string): void {
    this.#child.stdin.write(line);
  }

  /** The far end's next line. Rejects with the likely cause if it ends first. */
  async read(signal: AbortSignal): Promise<string> {
    for (;;) {
      signal.throwIfAborted();
      const next = await abortable(this.#lines.next(), signal);
      if (next.done) throw new Error(await abortable(this.#whyEnded(), signal));
      if (!next.value.startsWith(MARKER)) continue;
      this.#hasAnswered = true;
      return next.value.slice(MARKER.length);
    }
  }

  /** Ends the far end, which stops when its input does, and then ssh if that lingers. */
  async close(): Promise<void> {
    const child = this.#child;
    child.stdin.end();
    const timers = [
      setTimeout(() => child.kill('SIGTERM'), this.#hasAnswered ? GRACE : 0),
      setTimeout(() => child.kill('SIGKILL'), 2 * GRACE),
    ];
    await this.#exited;
    timers.forEach(clearTimeout);
    // A shared connection's master process may hold these open for hours.
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream.destroy();
  }

  async #whyEnded(): Promise<string> {
    const status = await this.#exited;
    await Promise.race([this.#closed, sleep(LAST_WORDS)]);
    const host = this.#host;
    if (status === NO_SUCH_PROGRAM) {
      return `Cannot run "${this.#program}". Install it, or name another remote shell with --rsh.`;
    }
    if (this.#isTooOld) {
      return `The pindown on ${host} is an older version, which has no "sync". Install the same release at both ends, or use "pindown send" and "pindown receive".`;
    }
    if (status === 126 || status === 127) {
      return `${host} cannot run "${this.#remoteCommand}". Install pindown there. If it is installed, it or node is not on the PATH that ssh gives a command: use --remote-command "/path/to/node /path/to/pindown".`;
    }
    if (status === SSH_FAILED)
      return `${this.#program} failed. Check that "${this.#program} ${host} true" works.`;
    return `"${this.#remoteCommand}" on ${host} ended (${status}) before it was ready. Check that "${this.#program} ${host} ${this.#remoteCommand} --version" prints a version, and that no login script reads standard input.`;
  }
}
