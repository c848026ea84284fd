// The install script's first step. It succeeds if a prebuilt binary serves this system, and then nothing is compiled.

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

const reason = reasonToBuild();
if (reason !== undefined) {
  console.log(`Building pindown from source, because ${reason}.`);
  process.exitCode = 1;
}
