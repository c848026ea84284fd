// What to tell someone whose addon did not load.
import { messageOf } from '../errors.js';

const BUILD =
  'To build it from source, run "PINDOWN_BUILD_FROM_SOURCE=1 npm rebuild pindown". ' +
  'If install scripts are blocked, allow them for pindown first: ' +
  'with npm, list it under "allowScripts" in package.json and add --ignore-scripts=false; ' +
  'with pnpm, run "pnpm approve-builds" and then "pnpm rebuild pindown".';

const USE_NODE = 'Use Node 20 (from 20.19), 22 (from 22.12), 24 or 26';

/** For code that no longer lies in its package. */
export const BUNDLED =
  'pindown has been bundled, so it cannot find its native addon. Mark "pindown" as external in the bundler ' +
  '(with esbuild, --external:pindown), and install it beside the bundle.';

/** Says why no build could serve this runtime, if that is so. */
export function explainRuntime(): string | undefined {
  const runtime = ['Bun', 'Deno'].find((name) => name.toLowerCase() in process.versions);
  if (runtime !== undefined) {
    return `pindown cannot run on ${runtime}, because its addon calls V8 and libuv as only Node offers them. ${USE_NODE}.`;
  }
  if (typeof process.getBuiltinModule === 'function') return undefined;
  return `pindown cannot run on Node ${process.version}, which is too old. ${USE_NODE}.`;
}

/** For a package with neither a build of its own nor a prebuilt binary for this system. */
export function explainNoBinary(): string {
  const system = process.versions.electron === undefined ? `${process.platform}-${process.arch}` : 'Electron';
  return `pindown's addon has not been built, and this copy has no prebuilt one for ${system}. ${BUILD}`;
}

/** Says what to install, if it was libibverbs or a library that it needs that stopped the load. */
export function explainLibibverbs(cause: unknown): string | undefined {
  const reason = messageOf(cause);
  if (/IBVERBS_\d|undefined symbol: _*ibv_/.test(reason)) {
    return (
      `RDMA needs the libibverbs of rdma-core 28 or later, and this host's is too old (${reason}). ` +
      'Upgrade the package libibverbs1 (Debian, Ubuntu) or libibverbs (Fedora, RHEL).'
    );
  }
  if (!/\blib(ibverbs|nl-[\w-]+)\.so/.test(reason)) return undefined;
  return (
    `RDMA needs libibverbs, which did not load (${reason}). ` +
    'Run "sudo apt install libibverbs1 ibverbs-providers" or "sudo dnf install libibverbs".'
  );
}

/** Says why a binary that is there did not load, and how to mend that. */
export function explainLoadFailure(cause: unknown): string {
  const reason = messageOf(cause);
  if (/undefined symbol: _ZNK?2v8/.test(reason)) {
    return (
      `pindown's addon cannot run on Node ${process.version}, whose V8 lacks a function that it calls (${reason}). ` +
      `${USE_NODE}, or try a build for this Node. ${BUILD}`
    );
  }
  if (/\bE[MN]FILE\b|Too many open files/.test(reason)) {
    return `pindown's addon did not load (${reason}). Close some files, or raise the limit with "ulimit -n".`;
  }
  return `pindown's addon did not load (${reason}). It may have been built for another system. ${BUILD}`;
}
