// This process dials from one host of the model, and a child echoes on another.
import { createContext } from 'pindown';
import { MiB, host } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { addHost } from './fabric.js';

const listener = new URL('../support/fixtures/echo-listener.js', import.meta.url);

/** `near` and `far` are the hosts, made from the two profiles. */
export async function twoHosts(
  t,
  nearProfile,
  farProfile = nearProfile,
  { options, farOptions = options } = {},
) {
  const [near, far] = [addHost(nearProfile).enter(t), addHost(farProfile)];
  const child = far.start(listener, { args: [JSON.stringify({ options: farOptions })] });
  const context = createContext(options);
  t.after(() => Promise.all([context[Symbol.asyncDispose](), child.kill()]));
  const port = await child.receive();
  return { near, far, context, port, connect: (more) => context.connect({ host, port, ...more }) };
}

/** Sends a message, and checks its echo. */
export async function assertEchoes(connection, size = 3 * MiB, round = 0) {
  const [{ data }] = await Promise.all([connection.receive(), connection.send(pattern(size, round))]);
  assertPattern(data, size, round);
}

/** The distinct values of one attribute, over a host's present queue pairs. */
export function pairsHave(modelHost, attribute) {
  const pairs = modelHost.devices.flatMap((device) => device.observe().queuePairs);
  return [...new Set(pairs.map((pair) => pair[attribute]))];
}
