// The install script's first step. It succeeds if nothing needs compiling, as when a prebuilt binary serves this system.

import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';

function reasonToBuild() {
  if (!['', '0', undefined].includes(process.env.PINDOWN_BUILD_FROM_SOURCE)) {
    return 'PINDOWN_BUILD_FROM_SOURCE is set';
  }
  // The loader prefers that build, so `npm rebuild` must renew it.
  if (existsSync('build/Release/pindown.node')) return 'it was built from source before';
  const system = `${process.platform}-${process.arch}`;
  if (!existsSync(`prebuilds/${system}`)) return `this copy has no prebuilt binary for ${system}`;
  try {
    // The whole addon would fail without libibverbs, which compiling cannot mend.
    createRequire(import.meta.url)(`../prebuilds/${system}/pindown_tcp.node`);
  } catch (error) {
    return `its prebuilt binary does not load (${error.message})`;
  }
}

// For a git URL, npm first installs in a clone that it throws away, and then runs this script again.
const inDiscardedClone =
  '_PACOTE_NO_PREPARE_' in process.env && process.env.npm_config_local_prefix === process.cwd();
const reason = inDiscardedClone ? undefined : reasonToBuild();
if (reason !== undefined) {
  console.log(`Building pindown from source, because ${reason}.`);
  process.exitCode = 1;
}
