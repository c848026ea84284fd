import { createHash } from 'node:crypto';
import { hostname } from 'node:os';
import { MAX_TIMEOUT } from '../../api/options.js';
import type { Context, JoinOptions } from '../../api/types.js';
import { abortable, onAbort } from '../../common/abort.js';
import type { Launcher } from '../launchers/detect.js';
import type { Venue } from '../launchers/name-service.js';
import { Links, neighboursOf } from '../links.js';
import type { Fault } from '../messages.js';
import { Switchboard } from '../switchboard.js';
import { CheckIn, type Doors, joinError } from './check-in.js';
import { Lobby, isLoopback } from './lobby.js';

/** Below the ports that Linux hands out, and those that Kubernetes forwards. */
const DERIVED_PORTS = { first: 20_000, count: 10_000, choices: 3 };
/** The lobby knows who is late, so a rank that has reached it gives it this much longer to say so. */
const LOBBY_GRACE = 5000;

/** The checked options of `join`. */
export interface JoinPlan extends Pick<JoinOptions, 'host' | 'port' | 'secret'> {
  rank: number;
  size: number;
  timeout: number;
  launcher: Launcher | undefined;
}

/** What a rank has once it has joined. */
export interface GroupParts {
  switchboard: Switchboard;
  links: Links;
  lobby: Lobby | undefined;
}

/** Every process of a job makes its groups in the same order, so this tells them apart. */
let launchedGroups = 0;

async function findVenue({ launcher, host, port }: JoinPlan, signal: AbortSignal): Promise<Venue> {
  const given = host === undefined ? undefined : [host];
  if (launcher === undefined) return { job: '', hosts: given ?? [] };
  const number = ++launchedGroups;
  try {
    const { job, hosts } = await launcher.locate(host, signal);
    return { job: `${job} ${number}`, hosts: given ?? hosts };
  } catch (error) {
    if (signal.aborted || given === undefined || port === undefined) throw error;
    return { job: '', hosts: given };
  }
}

/** Rank 0 listens on each that is free, so that a port in use does no harm. */
export function derivePorts(job: string): number[] {
  const digest = createHash('sha256').update(job).digest();
  const { first, count, choices } = DERIVED_PORTS;
  return [
    ...new Set(
      Array.from({ length: choices }, (_, index) => first + (digest.readUInt32LE(4 * index) % count)),
    ),
  ];
}

/**
 * Finds the other ranks and links up with its neighbours. The lobby runs over TCP, in contexts from `createTcpContext`,
 * since rank 0 could not pin memory for a connection from every rank.
 */
export async function joinGroup(
  context: Context,
  createTcpContext: () => Context,
  plan: JoinPlan,
  cancelled: AbortSignal,
): Promise<GroupParts> {
  const { rank, size, timeout, secret } = plan;
  const name = `rank ${rank} on ${hostname()}`;
  const switchboard = new Switchboard(context, rank, size, name);
  if (size === 1) return { switchboard, links: new Links(switchboard, new Map()), lobby: undefined };

  const ending = new AbortController();
  const { signal } = ending;
  const stop = onAbort(cancelled, (reason) => ending.abort(reason));
  const began = performance.now();
  let whereabouts = () => '';
  const giveUp = () => {
    const clause = `rank 0 did not answer within ${timeout} ms. Check that it has started and calls join(), or raise "timeout".${whereabouts()}`;
    ending.abort(joinError({ code: 'ERR_RDMA_CONNECT', clause }));
  };
  let timer = setTimeout(giveUp, timeout);
  const tcp = createTcpContext();
  let lobby: Lobby | undefined;
  try {
    const venue = await findVenue(plan, signal);
    const job = createHash('sha256').update(venue.job).digest('hex');
    const doors: Doors = {
      hosts: venue.hosts,
      ports: plan.port === undefined ? derivePorts(venue.job) : [plan.port],
      secret,
    };
    // A group that meets on loopback is on one host, and has no need to be seen from others.
    const address = plan.host !== undefined && isLoopback(plan.host) ? plan.host : undefined;
    if (rank === 0) lobby = new Lobby(createTcpContext(), job, size);
    await lobby?.open(address, doors.ports, secret);

    const checkIn = new CheckIn(tcp, signal, (reached) => {
      const patience = Math.max(0, Math.ceil(began + timeout - performance.now()));
      return { job, rank, size, name, reached, timeout, patience };
    });
    whereabouts = () =>
      ` It should be on ${venue.hosts[0]}, at port ${doors.ports.join(' or ')}. ${checkIn.trouble}`;
    const visit = await checkIn.enter(doors, lobby?.obstacle);

    whereabouts = () => '';
    clearTimeout(timer);
    timer = setTimeout(giveUp, Math.min(timeout + LOBBY_GRACE, MAX_TIMEOUT));
    switchboard.members = await visit.report(switchboard.listen(address));
    timer.refresh();
    const linking = switchboard.link(neighboursOf(rank, size), Math.ceil(timeout / 2));
    await visit.report(linking.then(() => undefined));
    const links = new Links(switchboard, await linking);

    await tcp[Symbol.asyncDispose]();
    if (lobby !== undefined) await watchForLatecomers(lobby, links, timeout);
    return { switchboard, links, lobby };
  } catch (error) {
    await Promise.all([tcp[Symbol.asyncDispose](), switchboard.destroy()]);
    if (lobby !== undefined && !cancelled.aborted)
      await abortable(lobby.linger(), cancelled).catch(() => undefined);
    await lobby?.close();
    throw error;
  } finally {
    clearTimeout(timer);
    stop();
  }
}

/** The ranks of a job start within `timeout` of each other. Until then, one too many shows that it is not what it seems. */
async function watchForLatecomers(lobby: Lobby, links: Links, timeout: number): Promise<void> {
  await lobby.emptied();
  lobby.closeAfter(timeout);
  const fail = () => links.fail(lobby.failed.reason as Fault);
  if (lobby.failed.aborted) fail();
  else onAbort(lobby.failed, fail);
}
