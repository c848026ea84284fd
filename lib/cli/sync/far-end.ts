import { createInterface } from 'node:readline';
import { abortable } from '../../common/abort.js';
import { Report } from '../../files/report.js';
import { listenAddress, reachableAddresses } from '../address.js';
import type { Options } from '../command-line.js';
import { withCopyingContext } from '../endpoint.js';
import { ExitStatus } from '../exit-status.js';
import { version } from '../help.js';
import { describeError, print } from '../terminal/output.js';
import { BOOTSTRAP_VERSION, type SyncRequest, networkIdentity, readLine } from './bootstrap.js';
import { farEnd } from './job.js';
import { MARKER } from './remote-shell.js';

/** Milliseconds to wait for the near end to connect. It gives up far sooner, unless its host has died. */
const PATIENCE = 120_000;
const MAX_ADDRESSES = 16;

/** On a line of its own, even if a login script left one unfinished. */
const say = (message: object) => print(`\n${MARKER}${JSON.stringify(message)}`);

/** The near end knows this host by a name that may mean something only to ssh, so it gets addresses. */
function addressesToTry(listening: string, options: Options): string[] {
  if (options.host !== undefined) return [listening];
  const reachedBySsh = process.env.SSH_CONNECTION?.split(' ')[2];
  // Through a tunnel ssh arrives on loopback, which would lead the near end back to its own host.
  const first = reachedBySsh && !/^(127\.|::1$)/.test(reachedBySsh) ? [reachedBySsh] : [];
  return [...new Set([...first, ...reachableAddresses(listening, options)])].slice(0, MAX_ADDRESSES);
}

async function serveRequest(request: SyncRequest, signal: AbortSignal): Promise<void> {
  const options = { port: '0', ...request.options } as Options;
  if (request.network && request.network === networkIdentity()) options.host ??= '127.0.0.1';
  const run = await farEnd(request.role, request.job, request.paths);
  await withCopyingContext(options, async (context) => {
    const server = await context.listen({ ...listenAddress(options), secret: request.secret });
    const { address, port } = server.address();
    say({ listening: { port, addresses: addressesToTry(address, options) } });
    const timer = setTimeout(() => void server.close(), PATIENCE);
    const connection = await server.accept({ signal }).finally(() => clearTimeout(timer));
    await server.close();
    const key = request.key === undefined ? undefined : Buffer.from(request.key, 'hex');
    await run(connection, { report: new Report(() => undefined), signal, key });
  });
}

/** Runs the end that ssh starts. The near end does all the reporting. Resolves to the exit status. */
export async function runFarEnd(interrupt: AbortSignal): Promise<number> {
  const ending = new AbortController();
  interrupt.addEventListener('abort', () => ending.abort(interrupt.reason));
  if (interrupt.aborted) ending.abort(interrupt.reason);
  const hangUp = () => ending.abort(new Error('The ssh connection was closed.'));
  const lines = createInterface({ input: process.stdin }).on('close', hangUp).on('error', hangUp);
  try {
    say({ versions: [BOOTSTRAP_VERSION], release: version() });
    const line = await abortable(
      new Promise<string>((resolve) => lines.once('line', resolve)),
      ending.signal,
    );
    await serveRequest(readLine.request(line), ending.signal);
    return ExitStatus.success;
  } catch (error) {
    say({ error: describeError(error) });
    return ExitStatus.failure;
  } finally {
    process.stdin.destroy();
  }
}
