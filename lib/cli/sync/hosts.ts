import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { messageOf } from '../../api/errors.js';
import { expandHostList } from '../../common/host-list.js';
import { UsageError } from '../command-line.js';

/** The most hosts in one copy. */
const MAX_HOSTS = 4096;
/** A scheduler names a host once for each of its cores. */
const MAX_MENTIONS = 2 ** 20;
const MAX_FILE_SIZE = 64 * 2 ** 20;

/** A name or an IPv6 address. ssh would take one that begins with a dash for an option. */
const HOST = /^(?:[\p{L}\p{N}_][\p{L}\p{N}_.+-]*|[\da-f]*:[\da-f]*:[\da-f:.]*(?:%[\w.-]+)?)$/iu;
/** What launchers put after a name: Open MPI's "slots=8", and a bare count. */
const SETTING = /^(?:[\w-]+=\S*|\d+)$/;

/** An account to log in to. */
export interface Login {
  user: string | undefined;
  host: string;
}

/** As the user would write it. */
export const nameOf = ({ user, host }: Login): string => (user === undefined ? host : `${user}@${host}`);

/** Gathers hosts from lists. Each counts once, where it was first named. */
class HostSet {
  readonly logins = new Map<string, Login>();
  #mentions = 0;

  /** As in pdsh, a "user@" holds for the rest of its list. `source` says where the list is. */
  add(list: string, user: string | undefined, source: string): void {
    try {
      for (const name of expandHostList(list)) {
        const at = name.lastIndexOf('@');
        const host = name.slice(at + 1);
        if (at > 0) user = name.slice(0, at);
        if (!HOST.test(host)) throw new SyntaxError(`"${host.slice(0, 100)}" is not a host's name`);
        this.logins.set(nameOf({ user, host }), { user, host });
        if (this.logins.size > MAX_HOSTS || ++this.#mentions > MAX_MENTIONS)
          throw new SyntaxError(`it goes past ${MAX_HOSTS} hosts, which is the most in one copy`);
      }
    } catch (error) {
      throw new UsageError(`${source} cannot be used: ${messageOf(error)}.`);
    }
  }
}

/** The hosts of a list such as "me@node[01-64]". Throws a UsageError. */
export function parseHostList(list: string): Login[] {
  const hosts = new HostSet();
  hosts.add(list, undefined, 'The list of hosts');
  return [...hosts.logins.values()];
}

/** The hosts of a file as launchers and schedulers write it. Rejects with a UsageError. */
export async function readHostsFile(path: string, user: string | undefined): Promise<Login[]> {
  const input = path === '-' ? { fd: 0 } : {};
  const bytes = await buffer(createReadStream(path, { ...input, end: MAX_FILE_SIZE })).catch((error) => {
    throw new UsageError(`Cannot read --hosts-file: ${messageOf(error)}.`);
  });
  if (bytes.length > MAX_FILE_SIZE || bytes.includes(0))
    throw new UsageError(`"${path}" is not a list of hosts in UTF-8 text, of at most 64 MiB.`);
  const hosts = new HostSet();
  for (const [index, line] of new TextDecoder()
    .decode(bytes)
    .split(/\r\n?|\n/)
    .entries()) {
    const [list, ...rest] = line.replace(/#.*/, '').trim().split(/\s+/);
    if (!list) continue;
    const source = `Line ${index + 1} of "${path}"`;
    const stray = rest.find((word) => !SETTING.test(word));
    if (stray) throw new UsageError(`${source} has "${stray}" after a host. Put each host on its own line.`);
    // MPICH writes the count after a colon.
    hosts.add(list.replace(/^([^:]+):\d+$/, '$1'), user, source);
  }
  if (hosts.logins.size === 0) throw new UsageError(`"${path}" names no host.`);
  return [...hosts.logins.values()];
}
