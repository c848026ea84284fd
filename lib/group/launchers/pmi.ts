import { readlinkSync } from 'node:fs';
import { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { RdmaError, messageOf } from '../../api/errors.js';
import { addon } from '../../binding/addon.js';
import { ancestors, readProcess } from './ancestors.js';
import type { NameService } from './name-service.js';

function unreachable(why: string, cause?: unknown): RdmaError {
  return new RdmaError(
    'ERR_RDMA_CONNECT',
    `Could not ask mpiexec where rank 0 is: ${why}. Have mpiexec start this program itself, as in "mpiexec node app.mjs" ` +
      'or "mpiexec node_modules/.bin/pindown", and not through npx or npm. Or give join() a host and a port.',
    { cause },
  );
}

/** npm passes PMI_FD on, but not the socket that it names. The process that the launcher started still has that. */
function launcherSocket(): Socket {
  const { PMI_FD } = process.env;
  const descriptor = Number(PMI_FD);
  let first = process.pid;
  for (const pid of ancestors()) {
    if (!readProcess(pid, 'environ').split('\0').includes(`PMI_FD=${PMI_FD}`)) break;
    first = pid;
  }
  const fileOf = (pid: number) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${descriptor}`);
    } catch {
      return undefined;
    }
  };
  try {
    const inherited = fileOf(first) === fileOf(process.pid);
    return new Socket({ fd: inherited ? descriptor : addon().copyDescriptor(first, descriptor) });
  } catch (cause) {
    throw unreachable(`this process was not given the socket that PMI_FD names (${messageOf(cause)})`, cause);
  }
}

/** MPICH's name service, by version 1 of PMI: a line of `key=value` words each way. */
export async function openPmi(): Promise<NameService> {
  const socket = launcherSocket();
  const lines = createInterface({ input: socket })[Symbol.asyncIterator]();

  async function ask(command: string): Promise<Partial<Record<string, string>>> {
    socket.write(`cmd=${command}\n`);
    const line = await lines.next().catch(() => undefined);
    if (line?.done !== false) throw unreachable('it has hung up, as it does once one program has asked');
    return Object.fromEntries(line.value.split(' ').map((word) => word.split('=') as [string, string]));
  }

  await ask('init pmi_version=1 pmi_subversion=1');
  const service = `service=pindown-${(await ask('get_my_kvsname')).kvsname}`;
  return {
    async publish(text) {
      const { rc = '0', msg } = await ask(`publish_name ${service} port=${text}`);
      if (rc !== '0') throw unreachable(`it would not publish an address (${msg})`);
    },
    lookUp: async () => (await ask(`lookup_name ${service}`)).port,
    close: async () => void (await ask('finalize').finally(() => socket.destroy())),
  };
}
