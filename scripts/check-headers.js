// Runs before the addon is compiled, so that a missing package gives its name and not a page of compiler errors.

import { spawnSync } from 'node:child_process';

const { CXX, CPPFLAGS = '', CXXFLAGS = '', MAKE } = process.env;

// Through a shell, as make does: CXX may be "ccache g++".
const succeeds = (command, input = '') => spawnSync(command, { shell: true, input }).status === 0;
const preprocesses = (source) =>
  succeeds(`${CXX || 'g++'} ${CPPFLAGS} ${CXXFLAGS} -x c++ -E -o /dev/null -`, source);

function findMissing() {
  const tools = succeeds(`${MAKE || 'make'} --version`) ? [] : ['make'];
  if (!preprocesses('')) return [...tools, 'a C++ compiler'];
  const headers = ['infiniband/verbs.h', 'xxhash.h'];
  const absent = headers.filter((header) => !preprocesses(`#include <${header}>\n`));
  if (absent.length > 0) return [...tools, ...absent];
  // Earlier versions hash large inputs differently, so peers would report corruption.
  const recent = preprocesses('#include <xxhash.h>\n#if XXH_VERSION_NUMBER < 800\n#error\n#endif\n');
  return recent ? tools : [...tools, 'xxHash 0.8 or later'];
}

const missing = findMissing();
if (missing.length > 0) {
  console.error(`pindown cannot be built without ${missing.join(' and ')}. Install what it needs, then try again.

Debian, Ubuntu:
  sudo apt install g++ make python3 libibverbs-dev ibverbs-providers libxxhash-dev
Fedora, RHEL (with the CRB repository enabled):
  sudo dnf install gcc-c++ make python3 rdma-core-devel xxhash-devel
`);
  process.exitCode = 1;
}
