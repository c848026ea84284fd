import { UsageError } from '../command-line.js';

/** As in rsync, a colon before any slash makes a path remote. An IPv6 address is in brackets. */
const REMOTE = /^(?:([^:/[]*)@)?(?:\[([^\]/]+)\]|([^:/[]*)):([^]*)$/;

/** An account to log in to. */
export interface Login {
  user: string | undefined;
  host: string;
}

/** The operands of `pindown sync`. */
export interface Route {
  sources: Buffer[];
  destination: Buffer;
  fromStandardInput: boolean;
  toStandardOutput: boolean;
  /** Unset for a copy within this host. */
  remote: (Login & { role: 'sender' | 'receiver' }) | undefined;
}

function parseLocation(operand: Buffer): { login?: Login; path: Buffer } {
  if (operand.length === 0) throw new UsageError('A path is empty. For the current folder, write ".".');
  const [, user, bracketed, plain, path] = REMOTE.exec(operand.toString('latin1')) ?? [];
  if (path === undefined) return { path: operand };
  const [host, account] = [bracketed ?? plain, user].map((each) =>
    Buffer.from(each ?? '', 'latin1').toString(),
  );
  if (path.startsWith(':') || (path.startsWith('//') && /^(rsync|ssh|sftp|https?|s3)$/.test(host ?? ''))) {
    throw new UsageError(
      `"${operand.toString()}" names a daemon or a URL. Write [USER@]HOST:PATH, as for ssh.`,
    );
  }
  // ssh would take it for an option.
  if (host?.startsWith('-')) throw new UsageError(`"${host}" is not a host.`);
  return {
    login: { user: account || undefined, host: host ?? '' },
    path: Buffer.from(path || '.', 'latin1'),
  };
}

const isPipe = (operand: Buffer) => operand.toString() === '-';

/** Reads SOURCE... DESTINATION. Throws a UsageError. */
export function parseRoute(operands: readonly Buffer[]): Route {
  const sources = operands.map(parseLocation);
  const destination = sources.pop();
  const [first] = sources;
  if (!destination || !first) throw new UsageError('"pindown sync" needs a source and a destination.');
  const fromStandardInput = operands.slice(0, -1).some(isPipe);
  if (fromStandardInput && sources.length > 1) throw new UsageError('"-" must be the only source.');
  const isBesideFirst = ({ login }: (typeof sources)[number]) =>
    login && first.login
      ? login.host === '' || (login.host === first.login.host && login.user === first.login.user)
      : login === first.login;
  if (!sources.every(isBesideFirst)) throw new UsageError('All sources must be on one host.');
  if (first.login && destination.login) {
    throw new UsageError('Only one side can be remote. Log in to one of the two hosts, and run it there.');
  }
  const login = first.login ?? destination.login;
  if (login?.host === '') throw new UsageError('A path begins with ":". Put a host before it, or "./".');
  return {
    sources: sources.map(({ path }) => path),
    destination: destination.path,
    fromStandardInput,
    toStandardOutput: operands.slice(-1).some(isPipe),
    remote: login && { ...login, role: first.login ? 'sender' : 'receiver' },
  };
}
