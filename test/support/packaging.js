// Packs and installs the working tree as a user would, outside the clone.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import fs from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { cacheFolder, cached } from '../../scripts/cache.js';
import { localHeaders } from '../../scripts/node-headers.js';
import { root, run, temporaryFolder } from '../../scripts/shell.js';
import { runOnDevice } from '../guest/device.js';

const quietly = ['--prefer-offline', '--no-audit', '--no-fund'];

// `npm test` exports settings that would point a nested npm back at the clone.
const outsideEnvironment = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^npm_(package|lifecycle|command|config_local_prefix)/.test(name),
  ),
);

export function execute(cwd, [program, ...args], environment) {
  return promisify(execFile)(program, args, {
    cwd,
    env: {
      ...outsideEnvironment,
      JOBS: 'max',
      ...localHeaders(resolve(process.execPath, '../..')),
      ...environment,
    },
  });
}

/** A git repository of the working tree, uncommitted changes included. */
export async function snapshotRepository() {
  const repository = temporaryFolder();
  const paths = run('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard']).split('\0');
  for (const path of paths.filter((path) => path && fs.existsSync(join(root, path)))) {
    fs.cpSync(join(root, path), join(repository, path));
  }
  const identity = ['-c', 'user.name=test', '-c', 'user.email=test@localhost', '-c', 'commit.gpgsign=false'];
  await execute(repository, ['git', 'init']);
  await execute(repository, ['git', 'add', '.']);
  await execute(repository, ['git', ...identity, 'commit', '--no-verify', '--message', 'Snapshot']);
  return repository;
}

async function packSnapshot(prepare, flags) {
  const repository = await snapshotRepository();
  fs.symlinkSync(join(root, 'node_modules'), join(repository, 'node_modules'));
  prepare?.(repository);
  const command = ['npm', 'pack', '--json', '--foreground-scripts=false', ...flags];
  const [{ filename, files }] = JSON.parse((await execute(repository, command)).stdout);
  return { repository, tarball: join(repository, filename), paths: files.map(({ path }) => path) };
}

/** Runs `npm pack`, cross compilers and all. Resolves to the repository, the tarball's path and the paths in it. */
export const packRelease = () => packSnapshot(undefined, []);

/** As `packRelease`, but the clone's own build stands in for the prebuilt binaries, so it needs no micromamba. */
export function packWithOwnBuild() {
  function prepare(repository) {
    for (const name of ['pindown.node', 'pindown_tcp.node']) {
      fs.cpSync(join(root, 'build/Release', name), join(repository, `prebuilds/linux-${process.arch}`, name));
    }
    fs.cpSync(join(root, 'dist'), join(repository, 'dist'), { recursive: true });
  }
  return packSnapshot(prepare, ['--ignore-scripts']);
}

export function emptyProject() {
  const project = temporaryFolder();
  fs.writeFileSync(join(project, 'package.json'), '{ "private": true }');
  return project;
}

/** Installs into an empty folder, which it resolves to. */
export async function install(source, { flags = [], environment } = {}) {
  const project = emptyProject();
  await execute(project, ['npm', 'install', ...quietly, ...flags, source], environment);
  return project;
}

/**
 * The path of a command from an npm package, which is installed into the cache once.
 * These are not development dependencies, since an install from a git URL would fetch them all.
 */
export function npmTool(name, version, command = name) {
  const folder = cached(join(cacheFolder, `${name}-${version}`), (cwd) => {
    fs.writeFileSync(join(cwd, 'package.json'), '{ "private": true }');
    run('npm', ['install', ...quietly, '--prefix', cwd, `${name}@${version}`], { cwd });
  });
  return join(folder, 'node_modules/.bin', command);
}

/** An environment whose PATH has Node, npm and what their shell scripts call, and no compiler, make or Python. */
export function withoutCompiler(node = process.execPath) {
  const folder = temporaryFolder();
  fs.symlinkSync(node, join(folder, 'node'));
  for (const name of ['npm', 'npx', 'sh', 'sed', 'dirname', 'uname']) {
    fs.symlinkSync(run('sh', ['-c', `command -v ${name}`]).trim(), join(folder, name));
  }
  return { PATH: folder };
}

/** An environment in which the system's loader does not find libibverbs. */
export function withoutLibibverbs() {
  const library = join(temporaryFolder(), 'hide-libibverbs.so');
  run('gcc', ['-shared', '-fPIC', '-o', library, 'test/support/fixtures/hide-libibverbs.c']);
  return { LD_AUDIT: library };
}

/** Puts the README's first example in a project: as example.mjs, and with the TCP transport as example-tcp.mjs. */
export function addExample(project) {
  const [, example] = /^```js\n(.*?)^```/ms.exec(fs.readFileSync(join(root, 'README.md'), 'utf8'));
  const overTcp = example.replace(/createContext\(.*?\)/, "createContext({ transport: 'tcp' })");
  fs.writeFileSync(join(project, 'example.mjs'), example);
  fs.writeFileSync(join(project, 'example-tcp.mjs'), overTcp);
  return project;
}

/** Runs a shell script where there is a device, and resolves to what it printed. */
export async function outputOnDevice(script, options) {
  const lines = [];
  const settings = { memory: 2048, timeout: 240, onLine: (line) => lines.push(line), ...options };
  const status = await runOnDevice(['sh', '-ec', script], settings);
  assert.equal(status, 0, lines.join('\n'));
  return lines.join('\n');
}
