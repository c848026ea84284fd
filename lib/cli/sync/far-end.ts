import { createInterface } from 'node:readline';
import { abortable } from '../../common/abort.js';
import { RELEASE } from '../../common/release.js';
import { ExitStatus } from '../exit-status.js';
import { describeError, print } from '../terminal/output.js';
import { MARKER, SIGNS } from './remote-shell.js';

/** Milliseconds between signs of life. They also keep sshd from ending a session that looks idle. */
const HEARTBEAT = 500;

/** On a line of its own, even if a login script left one unfinished. */
const sayText = (text: string) => print(`\n${MARKER}${text}`);
const say = (message: object) => sayText(JSON.stringify(message));

/** Runs the end that ssh starts. The near end does all the reporting. Resolves to the exit status. */
export async function runFarEnd(interrupt: AbortSignal): Promise<number> {
  const ending = new AbortController();
  interrupt.addEventListener('abort', () => ending.abort(interrupt.reason));
  if (interrupt.aborted) ending.abort(interrupt.reason);
  const hangUp = () => ending.abort(new Error('The ssh connection was closed.'));
  // ssh can be set to force a terminal, which would echo the request and cut it short.
  if (process.stdin.isTTY) process.stdin.setRawMode(true);
  const lines = createInterface({ input: process.stdin, terminal: false });
  lines.on('close', hangUp).on('error', hangUp);
  const request = new Promise<string>((resolve) =>
    lines.on('line', (line) => (line ? resolve(line) : hangUp())),
  );
  const heartbeat = setInterval(() => sayText(SIGNS.alive), HEARTBEAT);
  try {
    // Release 0.1.0 names the other release only if it finds `versions`.
    say({ release: RELEASE, versions: [] });
    // The library is loaded while the request is on its way.
    const { serveRequest } = await import('./far-task.js');
    await serveRequest(await abortable(request, ending.signal), say, ending.signal);
    return ExitStatus.success;
  } catch (error) {
    say({ error: describeError(error) });
    return ExitStatus.failure;
  } finally {
    clearInterval(heartbeat);
    sayText(SIGNS.ended);
    process.stdin.destroy();
  }
}
