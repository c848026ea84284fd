// Times `pindown sync` beside rsync and cp, on tmpfs: through one sshd and the model adapter, and within this host.
// node test/bench/sync.js [--rounds N] [--only PATTERN] [--sources FOLDER] [--command PINDOWN.cjs]
// --only picks rows by name. --sources keeps the trees for the next run, and --command times another build.
import '../runner/private-secret.js';
import { execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { createFabric } from '../model/fabric.js';
import { MiB, pindownCommand } from '../support/cli.js';
import { remoteCommand, sshCommand, sshHost, startSshd } from '../support/sshd.js';

const { values } = parseArgs({
  options: {
    rounds: { type: 'string', default: '5' },
    only: { type: 'string', default: '' },
    sources: { type: 'string' },
    command: { type: 'string' },
  },
});
if (values.command) pindownCommand[1] = values.command;

// Node 20 parses these certificates at every start, which takes 90 ms. Neither tool uses them.
delete process.env.NODE_EXTRA_CA_CERTS;

/** The fastest that ssh has, on a processor with AES instructions. */
const BEST_CIPHER = 'aes128-gcm@openssh.com';

function writeLargeFile(folder) {
  const block = randomBytes(16 * MiB);
  for (let index = 0; index < 64; index++) {
    block.writeUInt32LE(index);
    fs.appendFileSync(join(folder, 'large'), block);
  }
}

function writeTree(folder, folders, files, size) {
  const content = randomBytes(size);
  for (let index = 0; index < files; index++) {
    if (index < folders) fs.mkdirSync(join(folder, String(index)));
    content.writeUInt32LE(index);
    fs.writeFileSync(join(folder, String(index % folders), `file-${index}`), content);
  }
}

const trees = {
  empty: () => undefined,
  large: writeLargeFile,
  small: (folder) => writeTree(folder, 100, 20_000, 4096),
  many: (folder) => writeTree(folder, 200, 200_000, 512),
  folders: (folder) => writeTree(folder, 20_000, 20_000, 512),
};

/** `must` is the most that pindown may take, as a share of rsync's time. */
const rows = [
  { name: 'an empty folder', tree: 'empty', must: 1.35 },
  { name: '1 GiB, encrypted', tree: 'large', must: 0.6 },
  { name: '1 GiB, --no-encrypt', tree: 'large', flags: ['--no-encrypt'] },
  { name: '20,000 files of 4 KiB', tree: 'small', must: 0.9 },
  { name: '200,000 files, unchanged', tree: 'many', isUnchanged: true, must: 1 },
  { name: '20,000 folders, unchanged', tree: 'folders', isUnchanged: true },
  { name: 'local: 1 GiB', tree: 'large', isLocal: true, must: 1 },
  { name: 'local: 200,000 small files', tree: 'many', isLocal: true, must: 1 },
].filter(({ name }) => new RegExp(values.only).test(name));

async function secondsFor([program, ...args], env) {
  const start = performance.now();
  const child = spawn(program, args, {
    env: { ...process.env, ...env },
    stdio: ['ignore', 'ignore', 'inherit'],
  });
  const [status] = await once(child, 'exit');
  if (status !== 0) throw new Error(`${program} ended with ${status}.`);
  return (performance.now() - start) / 1000;
}

function verdictOf(ratio, must) {
  const target = must === undefined ? [] : [`${ratio <= must ? 'within' : 'MISSED'} ${must.toFixed(2)}`];
  return [ratio < 1 ? 'faster than rsync' : 'SLOWER than rsync', ...target].join(', ');
}

const printRow = (name, cells, verdict = '') =>
  console.log(name.padEnd(27), ...cells.map((cell) => cell.padStart(11)), '', verdict);
const median = (samples) => samples.toSorted((one, other) => one - other)[samples.length >> 1];
const remove = (path) => execFileSync('rm', ['-rf', path]);

/** The seconds that each of `commands` takes in each round. They take turns, in an order that reverses. */
async function measure(commands, source, destination, isUnchanged) {
  const samples = { cp: [], rsync: [], pindown: [] };
  const tools = Object.keys(samples);
  if (isUnchanged) execFileSync('cp', ['-a', source, destination]);
  for (let round = 0; round < Number(values.rounds); round++, tools.reverse()) {
    for (const tool of tools) {
      samples[tool].push(await secondsFor(...commands[tool]));
      if (round === 0 && tool === 'pindown') {
        const differences = execFileSync('rsync', ['-rlptnic', '--delete', `${source}/`, destination]);
        if (differences.length > 0) throw new Error(`The copy is not like its source:\n${differences}`);
      }
      if (!isUnchanged) remove(destination);
    }
  }
  remove(destination);
  return samples;
}

const root = fs.mkdtempSync('/dev/shm/pindown-sync-');
const sshd = await startSshd();
try {
  const ssh = `${sshCommand(sshd.login, root)} -c ${BEST_CIPHER}`;
  const model = createFabric().host.env();
  const destination = join(root, 'destination');
  console.log(`The model adapter, tmpfs and loopback; ssh with ${BEST_CIPHER}. Medians of ${values.rounds}.`);
  printRow('', ['cp, s', 'rsync, s', 'pindown, s', 'ratio', 'its range']);
  for (const { name, tree, flags = [], isUnchanged, isLocal, must } of rows) {
    const source = join(values.sources ?? root, tree);
    if (fs.mkdirSync(source, { recursive: true })) trees[tree](source);
    const paths = isLocal
      ? [`${source}/`, destination]
      : ['-e', ssh, `${source}/`, `${sshHost}:${destination}`];
    const farEnd = isLocal ? [] : ['--remote-command', remoteCommand(model)];
    const commands = {
      // What the file system alone costs.
      cp: [['cp', isUnchanged ? '-ru' : '-r', `${source}/.`, destination]],
      rsync: [['rsync', '-rlpt', ...paths]],
      pindown: [[...pindownCommand, 'sync', '-q', ...farEnd, ...flags, ...paths], model],
    };
    const { cp, rsync, pindown } = await measure(commands, source, destination, isUnchanged);
    const ratios = pindown.map((seconds, round) => seconds / rsync[round]);
    const figures = [cp, rsync, pindown, ratios].map((samples) => median(samples).toFixed(2));
    const range = `${Math.min(...ratios).toFixed(2)}-${Math.max(...ratios).toFixed(2)}`;
    printRow(name, [...figures, range], verdictOf(median(ratios), must));
  }
} finally {
  await sshd.stop();
  remove(root);
}
