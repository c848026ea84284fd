import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type bindings from 'bindings';
import { RdmaError, codeOf, messageOf } from '../api/errors.js';
import { guardTransfers } from './transfer-guard.js';

const BUILD =
  'To build it from source, run "PINDOWN_BUILD_FROM_SOURCE=1 npm rebuild pindown". ' +
  'If install scripts are blocked, allow them for pindown first: ' +
  'with npm, list it under "allowScripts" in package.json and add --ignore-scripts=false; ' +
  'with pnpm, run "pnpm approve-builds" and then "pnpm rebuild pindown".';

const USE_NODE = 'Use Node 20 (from 20.19), 22 (from 22.12), 24 or 26';

/** For code that no longer lies in its package. */
const BUNDLED =
  'pindown has been bundled, so it cannot find its native addon. Mark "pindown" as external in the bundler ' +
  '(with esbuild, --external:pindown), and install it beside the bundle.';

/** The addon that this host can load: the whole one, or the one for TCP alone. */
export interface LoadedAddon {
  exports: unknown;
  /** Why it is the one for TCP alone, and what to install. */
  missingLibibverbs?: string;
}

const refusal = (message: string, cause?: unknown) => new RdmaError('ERR_RDMA_VERBS', message, { cause });

/** A bundler moves this code away from the package, and may leave `import.meta` empty. */
function packageFolder(): string {
  try {
    const folder = join(dirname(fileURLToPath(import.meta.url)), '../..');
    const { name } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8')) as { name?: unknown };
    if (name === 'pindown') return folder;
  } catch (cause) {
    if (!isAbsence(cause)) throw refusal(explainLoadFailure(cause), cause);
  }
  throw refusal(BUNDLED);
}

/** Not, say, a lack of file descriptors, which says nothing about bundling. */
function isAbsence(error: unknown): boolean {
  return !(error instanceof Error && 'syscall' in error) || ('code' in error && error.code === 'ENOENT');
}

/**
 * The binaries of a build from source, and the prebuilt ones. Tools that deploy only the files which a program uses,
 * such as @vercel/nft, find them by reading these expressions, so the paths must stay spelt out.
 */
function knownBinaries() {
  const here = dirname(fileURLToPath(import.meta.url));
  return {
    built: [
      join(here, '../../build/Release/pindown.node'),
      join(here, '../../build/Release/pindown_tcp.node'),
    ] as const,
    prebuilds: join(here, '../../prebuilds'),
  };
}

/** A build from source wins, since someone asked for it, and a clone's prebuilt binaries may be stale. */
function binariesFolder(root: string, load: NodeJS.Require): string {
  try {
    const locate = load('bindings') as typeof bindings;
    const search = { bindings: 'pindown', module_root: root, path: true };
    return dirname(locate(search) as string);
  } catch (cause) {
    const { built, prebuilds } = knownBinaries();
    // Such a tool leaves `bindings` behind.
    if (existsSync(built[0])) return dirname(built[0]);
    const prebuilt = join(prebuilds, `${process.platform}-${process.arch}`);
    // Electron has another C++ library, so V8's calls would link and then misbehave.
    if (existsSync(prebuilt) && process.versions.electron === undefined) return prebuilt;
    throw refusal(explainNoBinary(), cause);
  }
}

function loadFrom(folder: string, load: NodeJS.Require): LoadedAddon {
  try {
    return { exports: load(join(folder, 'pindown.node')) };
  } catch (cause) {
    const missingLibibverbs = explainLibibverbs(cause);
    if (missingLibibverbs === undefined) throw cause;
    return { exports: load(join(folder, 'pindown_tcp.node')), missingLibibverbs };
  }
}

/** Finds and loads the addon. Throws ERR_RDMA_VERBS, with the remedy, if it cannot. */
export function loadAddon(): LoadedAddon {
  const unserved = explainRuntime();
  if (unserved !== undefined) throw refusal(unserved);
  const root = packageFolder();
  guardTransfers();
  // Bundlers must leave `bindings` and the binaries alone, and webpack rewrites an imported createRequire.
  const load = process.getBuiltinModule('node:module').createRequire(join(root, 'package.json'));
  try {
    return loadFrom(binariesFolder(root, load), load);
  } catch (cause) {
    throw cause instanceof RdmaError ? cause : refusal(explainLoadFailure(cause), cause);
  }
}

// What to tell someone whose addon did not load.

/** Says why no build could serve this runtime, if that is so. */
function explainRuntime(): string | undefined {
  const runtime = ['Bun', 'Deno'].find((name) => name.toLowerCase() in process.versions);
  if (runtime !== undefined) {
    return `pindown cannot run on ${runtime}, because its addon calls V8 and libuv as only Node offers them. ${USE_NODE}.`;
  }
  if (typeof process.getBuiltinModule === 'function') return undefined;
  return `pindown cannot run on Node ${process.version}, which is too old. ${USE_NODE}.`;
}

/** For a package with neither a build of its own nor a prebuilt binary for this system. */
function explainNoBinary(): string {
  const system = process.versions.electron === undefined ? `${process.platform}-${process.arch}` : 'Electron';
  return `pindown's addon has not been built, and this copy has no prebuilt one for ${system}. ${BUILD}`;
}

/** Says what to install, if it was libibverbs or a library that it needs that stopped the load. */
function explainLibibverbs(cause: unknown): string | undefined {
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
function explainLoadFailure(cause: unknown): string {
  const reason = messageOf(cause);
  if (/undefined symbol: _ZNK?2v8/.test(reason)) {
    return (
      `pindown's addon cannot run on Node ${process.version}, whose V8 lacks a function that it calls (${reason}). ` +
      `${USE_NODE}, or try a build for this Node. ${BUILD}`
    );
  }
  if (codeOf(cause) === 'ERR_DLOPEN_DISABLED') {
    return `pindown's addon did not load (${reason}). With --permission, add --allow-addons.`;
  }
  if (/\bE[MN]FILE\b|Too many open files/.test(reason)) {
    return `pindown's addon did not load (${reason}). Close some files, or raise the limit with "ulimit -n".`;
  }
  return `pindown's addon did not load (${reason}). It may have been built for another system. ${BUILD}`;
}
