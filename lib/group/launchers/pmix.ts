import { RdmaError, messageOf } from '../../api/errors.js';
import { addon } from '../../binding/addon.js';
import { ancestors, readProcess } from './ancestors.js';
import type { NameService } from './name-service.js';

/** The one that the launcher itself has loaded is sure to suit it, and is seldom on the loader's path. */
function findLibrary(): string {
  for (const pid of ancestors()) {
    const path = /^[^/\n]+(\/(.*\/)?libpmix\.so[\d.]*)$/m.exec(readProcess(pid, 'maps'))?.[1];
    if (path !== undefined) return path;
  }
  return 'libpmix.so.2';
}

/** Open MPI's name service. */
export function openPmix(): NameService {
  const name = `pindown-${process.env.PMIX_NAMESPACE}`;
  const { Pmix } = addon();
  try {
    const pmix = new Pmix(findLibrary());
    return {
      publish: (text) => pmix.publish(name, text),
      lookUp: () => pmix.lookUp(name),
      close: () => pmix.close(),
    };
  } catch (cause) {
    throw new RdmaError(
      'ERR_RDMA_CONNECT',
      `Could not ask mpirun where rank 0 is: ${messageOf(cause)}. Install libpmix, or give join() a host and a port.`,
      { cause },
    );
  }
}
