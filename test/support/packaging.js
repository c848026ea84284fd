// Packs and installs the working tree as a user would, outside the clone.
import { execFile } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { root, run, temporaryFolder } from '../../scripts/shell.js';

// `npm test` exports settings that would point a nested npm back at the clone.
const outsideEnvironment = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle|config_local_prefix)/.test(name)),
);

export function execute(cwd, [program, ...args], environment) {
  return promisify(execFile)(program, args, {
    cwd,
    env: { ...outsideEnvironment, JOBS: 'max', ...environment },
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

/** Resolves to the tarball's path and the paths in it. */
export async function pack(repository) {
  fs.symlinkSync(join(root, 'node_modules'), join(repository, 'node_modules'));
  const { stdout } = await execute(repository, ['npm', 'pack', '--json', '--foreground-scripts=false']);
  const [{ filename, files }] = JSON.parse(stdout);
  return { tarball: join(repository, filename), paths: files.map(({ path }) => path) };
}

/** Installs into an empty folder, which it resolves to. */
export async function install(source, { flags = [], environment } = {}) {
  const project = temporaryFolder();
  fs.writeFileSync(join(project, 'package.json'), '{ "private": true }');
  await execute(
    project,
    ['npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', ...flags, source],
    environment,
  );
  return project;
}
