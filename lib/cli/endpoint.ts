import { subscribe } from 'node:diagnostics_channel';
import { messageOf } from '../api/errors.js';
import { type Connection, type Context, type ContextOptions, createContext } from '../index.js';
import { formatAddress } from '../common/address.js';
import type { LabelledSecret } from '../common/secret.js';
import { listenAddress, reachableAddresses } from './address.js';
import { type Options, contextOptions } from './command-line.js';
import { ExitStatus, statusOfFailure } from './exit-status.js';
import { quoteForShell } from './terminal/format.js';
import { note, print, printError } from './terminal/output.js';

/** A copy is bound by its reads and writes, from which spinning or a thread for checksums would take a core. */
export const FOR_COPYING: ContextOptions = { poll: 'event', checksumThreads: 0, encrypt: true };

/** Does `work` with a context that the flags describe, and disposes of it. */
export async function withContext<Result>(
  options: Options,
  work: (context: Context) => Promise<Result>,
  tuning?: ContextOptions,
): Promise<Result> {
  const context = createContext({
    ...contextOptions(options),
    ...tuning,
    ...(options['no-encrypt'] && { encrypt: false }),
  });
  try {
    return await work(context);
  } finally {
    await context[Symbol.asyncDispose]();
  }
}

/** Says on standard error, from now on, whom this process's servers turn away and why. */
function logRefusals(): void {
  subscribe('pindown:refuse', (message) => {
    const { remoteAddress, remotePort, error } = message as Refusal;
    const peer = remoteAddress ? formatAddress(remoteAddress, remotePort ?? 0) : 'a peer';
    printError(`Refused ${peer}. ${messageOf(error)}`);
  });
}

/** `withContext`, for one end of a copy. */
export function withCopyingContext<Result>(options: Options, work: (context: Context) => Promise<Result>) {
  return withContext(options, work, FOR_COPYING);
}

interface Refusal {
  /** Unset where the peer hung up before its address was read. */
  remoteAddress?: string;
  remotePort?: number;
  error: unknown;
}

interface PeerHandler {
  secret: LabelledSecret;
  tuning?: ContextOptions;
  /** Further peers wait their turn. */
  peersAtOnce: number;
  /** Runs once listening has succeeded, before any peer is invited. */
  prepare?(): Promise<void>;
  /** The command line for the other end, given the words that lead it here. */
  invitation(target: string): string;
  /** Reports its own failures, and resolves to an exit status. */
  handle(connection: Connection, context: Context): Promise<number>;
}

/** Serves one peer with --once, and otherwise every peer until `signal` aborts. Resolves to the exit status. */
export async function serve(options: Options, signal: AbortSignal, service: PeerHandler): Promise<number> {
  const listenAt = listenAddress(options);
  logRefusals();
  const run = async (context: Context) => {
    const server = await context.listen({ ...listenAt, secret: service.secret });
    await service.prepare?.();
    const { address, port } = server.address();
    const transport = options.transport === undefined ? '' : `--transport ${options.transport} `;
    const encryption = options['no-encrypt'] ? '--no-encrypt ' : '';
    const target =
      transport + encryption + quoteForShell(formatAddress(reachableAddresses(address, options)[0], port));
    (options.json ? note : print)(
      `Listening on ${formatAddress(address, port)}. At the other end, run:\n  ${service.invitation(target)}\n` +
        `That end must have ${service.secret.source} too.`,
    );

    if (options.once) {
      const connection = await server.accept({ signal });
      await server.close();
      return service.handle(connection, context);
    }
    const active = new Set<Promise<unknown>>();
    try {
      for (;;) {
        if (active.size === service.peersAtOnce) await Promise.race(active);
        const handled = service
          .handle(await server.accept({ signal }), context)
          .finally(() => active.delete(handled));
        active.add(handled);
      }
    } catch (error) {
      if (!signal.aborted) throw error;
      // A signal is how an idle server is meant to end.
      return active.size === 0 ? ExitStatus.success : statusOfFailure(error);
    } finally {
      await Promise.all(active);
    }
  };
  return withContext(options, run, service.tuning);
}
