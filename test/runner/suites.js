import { existsSync, readdirSync } from 'node:fs';
import { basename, dirname, join, relative, resolve } from 'node:path';
import { root } from '../../scripts/shell.js';

/**
 * Each is a folder of test/, or the `folders` that it lists. `timeout` is the seconds that one test may take, and `memory` a guest's MiB.
 * `atOnce` files run side by side, since most tests on the host spend their time waiting. The `longest` start first.
 * A suite 'beside-device' runs on the host, and boots guests itself if it needs them.
 * To keep the default run short, it leaves out `heavyFiles`. It also runs each file on one kernel only:
 * `onOlderKernel` on that one, and the rest on the newer, side by side.
 */
const suites = [
  {
    name: 'unit',
    folders: [
      'api',
      'control',
      'protocol',
      'transport',
      'memory',
      'group',
      'native',
      'files',
      'cli',
      'project',
    ],
    place: 'host',
    timeout: 300,
    atOnce: 3,
    longest: ['schedules', 'protocol-properties'],
  },
  {
    name: 'model',
    place: 'host',
    timeout: 300,
    atOnce: 3,
    heavyFiles: ['launchers-matrix', 'group-counts', 'profiles-connection', 'sync-memory'],
  },
  {
    name: 'rxe',
    place: 'device',
    timeout: 300,
    heavyFiles: ['cli', 'dead-peers', 'examples', 'exits', 'flow', 'hosts'],
    onOlderKernel: ['buffers', 'connection', 'pinning', 'reads', 'verbs-pingpong'],
  },
  {
    name: 'pair',
    place: 'pair',
    timeout: 400,
    heavyFiles: ['cli', 'group', 'network', 'privacy', 'rails', 'rig', 'sync', 'sync-hosts', 'verbs'],
  },
  { name: 'package', place: 'beside-device', timeout: 600 },
  { name: 'full', place: 'device', timeout: 1200, memory: 12288, heavy: true },
  { name: 'versions', place: 'beside-device', timeout: 3600, heavy: true },
];

function testsIn(name) {
  const folder = join(root, 'test', name);
  const names = existsSync(folder) ? readdirSync(folder).sort() : [];
  return names.filter((file) => file.endsWith('.test.js')).map((file) => join('test', name, file));
}

function filesOf({ name, folders = [name], longest }) {
  const files = folders.flatMap(testsIn);
  return [...new Set([...files.filter((file) => isAmong(longest, file)), ...files])];
}

/** A selector is a folder's name, a file's path, or a file's name up to its first dot. */
function selects(selector, file) {
  const path = relative(root, resolve(selector));
  const names = [basename(dirname(file)), basename(file), basename(file).split('.')[0]];
  return path === file || path === dirname(file) || names.includes(selector);
}

const isAmong = (selectors, file) => selectors?.some((selector) => selects(selector, file));

export function selectSuites(selectors, includeHeavy) {
  const allFiles = suites.flatMap(filesOf);
  const unknown = selectors.find(
    (selector) =>
      !suites.some(({ name }) => name === selector) && !allFiles.some((file) => selects(selector, file)),
  );
  if (unknown !== undefined) {
    throw new Error(
      `No test file matches "${unknown}". Suites: ${suites.map(({ name }) => name).join(', ')}.`,
    );
  }
  const isWanted = (suite, file) =>
    selectors.length > 0
      ? selectors.includes(suite.name) || isAmong(selectors, file)
      : includeHeavy || !(suite.heavy || isAmong(suite.heavyFiles, file));
  const filesByKernel = ({ onOlderKernel, files }) =>
    onOlderKernel && selectors.length === 0 && !includeHeavy
      ? [
          files.filter((file) => isAmong(onOlderKernel, file)),
          files.filter((file) => !isAmong(onOlderKernel, file)),
        ]
      : undefined;
  return suites
    .map((suite) => ({ ...suite, files: filesOf(suite).filter((file) => isWanted(suite, file)) }))
    .filter(({ files }) => files.length > 0)
    .map((suite) => ({ ...suite, filesByKernel: filesByKernel(suite) }));
}
