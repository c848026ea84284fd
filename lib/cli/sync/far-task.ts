import { once } from 'node:events';
import { placeOf } from '../../files/relay/place.js';
import { Relay } from '../../files/relay/relay.js';
import { Report } from '../../files/report.js';
import { isOwnAddress, listenAddress, reachableAddresses } from '../address.js';
import type { Options } from '../command-line.js';
import { withCopyingContext } from '../endpoint.js';
import { type Contact, checkContact, networkIdentity, readLine } from './bootstrap.js';
import { dialFarEnd } from './dial.js';
import { farDestination, farEnd } from './job.js';

/** Milliseconds to wait for the near end to connect. It gives up far sooner, unless its host has died. */
const PATIENCE = 120_000;
const MAX_ADDRESSES = 16;

/** Others know this host by a name that may mean something only to ssh, so they get addresses. */
function describeListener({ address, port }: { address: string; port: number }, options: Options) {
  if (address !== '::' && address !== '0.0.0.0') return { port, addresses: [address] };
  const bySsh = process.env.SSH_CONNECTION?.split(' ')[2] ?? '::1';
  // A tunnel ends on loopback, and srun passes on the variable of the host where it was run.
  const first = isOwnAddress(bySsh) && !/^(127\.|::1$)/.test(bySsh) ? [bySsh] : [];
  const addresses = [...new Set([...first, ...reachableAddresses(address, options)])].slice(0, MAX_ADDRESSES);
  const network = networkIdentity();
  return { port, addresses, ...(network && { network }) } satisfies Contact['listening'];
}

/** Does what the near end's `line` asks. `say` tells it where to connect. */
export async function serveRequest(line: string, say: (answer: object) => void, signal: AbortSignal) {
  const { role, job, paths, secret, ...request } = readLine.request(line);
  const options = { port: '0', ...request.options } as Options;
  if (role !== 'relay' && request.network && request.network === networkIdentity())
    options.host ??= '127.0.0.1';
  const run = await farEnd(role === 'sender' ? role : 'receiver', job, paths);
  const place = role === 'relay' ? await placeOf(await farDestination(paths)) : undefined;
  await withCopyingContext(options, async (context) => {
    const server = await context.listen({ ...listenAddress(options), secret });
    say({ listening: describeListener(server.address(), options), place });
    const timer = setTimeout(() => void server.close(), PATIENCE);
    // No other host is told the secret until the near end has connected.
    const connection = await server.accept({ signal }).finally(() => clearTimeout(timer));
    const transfer = { report: new Report(() => undefined), signal };
    if (role !== 'relay') {
      await server.close();
      return run(connection, transfer);
    }
    const relay = new Relay(connection, (contact, ending) =>
      dialFarEnd(context, checkContact(contact, 'contact'), options, ending),
    );
    void (async () => {
      for await (const peer of server) void relay.serve(peer);
    })().catch(() => undefined);
    await run(connection, { ...transfer, relay });
    // Other hosts may still need what this one has.
    if (!signal.aborted) await once(signal, 'abort');
  });
}
