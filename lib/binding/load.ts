import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type bindings from 'bindings';
import { RdmaError } from '../errors.js';
import {
  BUNDLED,
  explainLibibverbs,
  explainLoadFailure,
  explainNoBinary,
  explainRuntime,
} from './load-failure.js';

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

/** A build from source wins, since someone asked for it, and a clone's prebuilt binaries may be stale. */
function binariesFolder(root: string, load: NodeJS.Require): string {
  const locate = load('bindings') as typeof bindings;
  const search = { bindings: 'pindown', module_root: root, path: true };
  try {
    return dirname(locate(search) as string);
  } catch (cause) {
    const prebuilt = join(root, 'prebuilds', `${process.platform}-${process.arch}`);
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
  // Bundlers must leave `bindings` and the binaries alone, and webpack rewrites an imported createRequire.
  const load = process.getBuiltinModule('node:module').createRequire(join(root, 'package.json'));
  try {
    return loadFrom(binariesFolder(root, load), load);
  } catch (cause) {
    throw cause instanceof RdmaError ? cause : refusal(explainLoadFailure(cause), cause);
  }
}
