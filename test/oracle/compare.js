// Runs one case with stock rsync and with pindown, and compares what they leave and what they say.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { printablePath } from '../../dist/cli/terminal/printable.js';
import { localShell } from '../support/sync.js';
import { plant } from './cases.js';
import { DIFFERENCES } from './differences.js';

const CHANGE = /^(?:[<>ch.][fdL].{9}|\*deleting {2}) /;
const STATISTIC = /^(?:Number of|Total (?:transferred )?file size)/;

/** A line for each entry. A hard link is named by the first path that has its inode. */
function describe(folder, prefix = '', firstPaths = new Map()) {
  const at = (name) => Buffer.from(`${folder}/${prefix}${name}`, 'latin1');
  return fs
    .readdirSync(at(''), 'latin1')
    .sort()
    .flatMap((name) => {
      const stats = fs.lstatSync(at(name));
      const time = Date.now() - stats.mtimeMs < 3600e3 ? 'recent' : stats.mtimeMs / 1000;
      const line = `${JSON.stringify(prefix + name)} ${stats.mode.toString(8)} ${stats.uid}:${stats.gid} ${time}`;
      if (stats.isDirectory()) return [line, ...describe(folder, `${prefix}${name}/`, firstPaths)];
      if (stats.isSymbolicLink()) return `${line} -> ${fs.readlinkSync(at(name), 'latin1')}`;
      const first = firstPaths.get(stats.ino);
      firstPaths.set(stats.ino, first ?? prefix + name);
      return `${line} ${createHash('md5')
        .update(fs.readFileSync(at(name)))
        .digest('hex')
        .slice(0, 8)}${first ? ` = ${first}` : ''}`;
    });
}

function remove(folder) {
  for (const entry of fs.readdirSync(folder, { withFileTypes: true, encoding: 'latin1' })) {
    const path = Buffer.concat([Buffer.from(folder), Buffer.from(`/${entry.name}`, 'latin1')]);
    if (entry.isDirectory()) (fs.chmodSync(path, 0o700), remove(path));
    else fs.unlinkSync(path);
  }
  fs.rmdirSync(folder);
}

const argumentsOf = ({ route, flags, sources, destination }) => [
  '-i',
  ...flags,
  ...sources.map((path) => (route === 'pull' ? `far:${path}` : path)),
  route === 'push' ? `far:${destination}` : destination,
];

function runRsync(drawn, cwd) {
  // What pindown always does. With a list of files it enters folders only if told to, as rsync does.
  const always = ['-e', localShell, drawn.lists['files-from'] ? '-lpt' : '-rlpt'];
  const options = { cwd, env: { ...process.env, LC_ALL: 'C' } };
  const bytesOf = (line) =>
    Buffer.from(
      line.replace(/\\#(\d{3})/g, (_, code) => String.fromCharCode(parseInt(code, 8))),
      'latin1',
    );
  return new Promise((resolve) => {
    execFile('rsync', [...always, ...argumentsOf(drawn)], options, (error, stdout, stderr) => {
      const lines = stdout.split('\n').map((line) => printablePath(bytesOf(line)));
      resolve({ status: error?.code ?? 0, stdout: lines.join('\n'), stderr });
    });
  });
}

async function observe(drawn, folder, run) {
  plant(folder, drawn);
  const before = describe(folder);
  const { status, stdout, stderr } = await run(drawn, folder);
  const lines = stdout.split('\n');
  const outcome = {
    ...{ before, status, stdout, stderr, tree: describe(folder) },
    changes: lines.filter((line) => CHANGE.test(line)).sort(),
    statistics: lines.filter((line) => STATISTIC.test(line)),
  };
  remove(folder);
  return outcome;
}

/** `runPindown(args, cwd)` resolves to `{ status, stdout, stderr }`. Resolves to the differences that were allowed for. */
export async function compare(drawn, root, runPindown) {
  // A later difference builds on the changes of an earlier one.
  const adjusted = { ...drawn };
  const rsync = (changes) => observe(Object.assign(adjusted, changes), `${root}/theirs`, runRsync);
  const [theirs, ours] = await Promise.all([
    rsync(),
    observe(drawn, `${root}/ours`, (_, cwd) => runPindown(argumentsOf(drawn), cwd)),
  ]);
  const story = `seed ${drawn.seed}: ${argumentsOf(drawn).join(' ')} ${JSON.stringify(drawn.lists)}\npindown: ${ours.stderr}\nrsync: ${theirs.stderr}`;
  const faults = () => {
    const lacking = (side, other, part) => side[part].filter((line) => !other[part].includes(line));
    return [
      ...((ours.status === 0) === (theirs.status === 0)
        ? []
        : [`status ${ours.status}, but rsync's is ${theirs.status}`]),
      ...['tree', 'changes', 'statistics'].flatMap((part) => [
        ...lacking(ours, theirs, part).map((line) => `only pindown: ${line}`),
        ...lacking(theirs, ours, part).map((line) => `only rsync:   ${line}`),
      ]),
    ];
  };
  const allowed = [];
  for (const [name, allowances] of Object.entries(DIFFERENCES)) {
    for (const allow of allowances) {
      const before = faults().join();
      if (before && (await allow({ drawn, ours, theirs, rsync })) && faults().join() !== before)
        allowed.push(allow.name || name);
    }
  }
  assert.ok(faults().length === 0, `${story}\n${faults().join('\n')}`);
  return allowed;
}
