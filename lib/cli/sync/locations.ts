import { UsageError } from '../command-line.js';
import { type Login, parseHostList, readHostsFile } from './hosts.js';

/** As in rsync, a colon before any slash makes a path remote. An IPv6 address is in brackets. */
const REMOTE = /^((?:\[[^[\]/]*\]|[^:/[]|\[(?![^[\]/]*\]))*):([^]*)$/;
const ONE_HOST = /^(?:([^,[]*)@)?(?:\[([^[\]]+)\]|([^,[\]]*))$/;

/** The operands of `pindown sync`. */
export interface Route {
  sources: Buffer[];
  destination: Buffer;
  fromStandardInput: boolean;
  toStandardOutput: boolean;
  /** Set where one side is on one other host. */
  remote: (Login & { role: 'sender' | 'receiver' }) | undefined;
  /** Set where the destination is on a list of hosts, however short. */
  hosts: Login[] | undefined;
}

function parseLocation(operand: Buffer): { login?: Login; list?: string; path: Buffer } {
  if (operand.length === 0) throw new UsageError('A path is empty. For the current folder, write ".".');
  const [, before = '', after] = REMOTE.exec(operand.toString('latin1')) ?? [];
  if (after === undefined) return { path: operand };
  const [list, path] = [Buffer.from(before, 'latin1').toString(), Buffer.from(after || '.', 'latin1')];
  if (after.startsWith(':') || (after.startsWith('//') && /^(rsync|ssh|sftp|https?|s3)$/.test(list))) {
    throw new UsageError(
      `"${operand.toString()}" names a daemon or a URL. Write [USER@]HOST:PATH, as for ssh.`,
    );
  }
  const [, user, bracketed, host = bracketed] = ONE_HOST.exec(list) ?? [];
  if (host === undefined) return { list, path };
  // ssh would take it for an option.
  if (host.startsWith('-')) throw new UsageError(`"${host}" is not a host.`);
  return { login: { user: user || undefined, host }, path };
}

const isPipe = (operand: Buffer) => operand.toString() === '-';

/** Reads SOURCE... DESTINATION, and the file that names the destination's hosts. Rejects with a UsageError. */
export async function parseRoute(operands: readonly Buffer[], hostsFile?: string): Promise<Route> {
  const sources = operands.map(parseLocation);
  const destination = sources.pop();
  const [first] = sources;
  if (!destination || !first) throw new UsageError('"pindown sync" needs a source and a destination.');
  if (sources.some(({ list }) => list !== undefined))
    throw new UsageError('Only the destination can be on a list of hosts.');
  const fromStandardInput = operands.slice(0, -1).some(isPipe);
  const toStandardOutput = operands.slice(-1).some(isPipe);
  if (fromStandardInput && sources.length > 1) throw new UsageError('"-" must be the only source.');
  const isBesideFirst = ({ login }: (typeof sources)[number]) =>
    login && first.login
      ? login.host === '' || (login.host === first.login.host && login.user === first.login.user)
      : login === first.login;
  if (!sources.every(isBesideFirst))
    throw new UsageError('All sources must be on one host. To copy to several hosts, write HOST,HOST:PATH.');
  const isToList = destination.list !== undefined || hostsFile !== undefined;
  if (first.login && (destination.login || isToList)) {
    throw new UsageError('Only one side can be remote. Log in to one of the two hosts, and run it there.');
  }
  const paths = {
    ...{ sources: sources.map(({ path }) => path), destination: destination.path },
    ...{ fromStandardInput, toStandardOutput },
  };
  const { login = first.login, list } = destination;
  if (isToList) {
    if (fromStandardInput || toStandardOutput)
      throw new UsageError('A pipe cannot be copied to a list of hosts. Write it to a file first.');
    if (hostsFile !== undefined && (list ?? login?.host))
      throw new UsageError('With --hosts-file, the destination names no host. Write PATH or [USER@]:PATH.');
    const hosts = hostsFile ? await readHostsFile(hostsFile, login?.user) : parseHostList(list ?? '');
    return { ...paths, remote: undefined, hosts };
  }
  if (login?.host === '') throw new UsageError('A path begins with ":". Put a host before it, or "./".');
  const role = first.login ? 'sender' : 'receiver';
  return { ...paths, remote: login && { ...login, role }, hosts: undefined };
}
