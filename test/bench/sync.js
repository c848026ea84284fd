// Times `pindown sync` beside rsync, through the same sshd, on tmpfs and the model adapter.
// node test/bench/sync.js [--rounds N] [--only PATTERN]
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
  options: { rounds: { type: 'string', default: '3' }, only: { type: 'string', default: '' } },
});

// Node 20 parses these certificates at every start, which takes 90 ms. Neither tool uses them.
delete process.env.NODE_EXTRA_CA_CERTS;

function writeLargeFile(folder) {
  const block = randomBytes(16 * MiB);
  for (let index = 0; index < 64; index++) {
    block.writeUInt32LE(index);
    fs.appendFileSync(join(folder, 'large'), block);
  }
}

function writeTree(folder) {
  for (let index = 0; index < 20_000; index++) {
    if (index < 100) fs.mkdirSync(join(folder, String(index)));
    fs.writeFileSync(join(folder, String(index % 100), `file-${index}`), randomBytes(4096));
  }
}

/** `target` is the most that pindown may take, as a share of rsync's time. */
const cases = [
  { name: 'an empty folder', write: function writeNothing() {} },
  { name: '1 GiB', write: writeLargeFile, target: 1 / 2 },
  { name: '1 GiB, --no-encrypt', write: writeLargeFile, flags: ['--no-encrypt'], target: 1 / 3 },
  { name: '20,000 files of 4 KiB', write: writeTree, target: 1.5 },
  { name: 'the same tree, unchanged', write: writeTree, isUnchanged: true, target: 2 },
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

const printRow = (name, ...cells) => console.log(name.padEnd(24), ...cells.map((cell) => cell.padStart(12)));
const median = (samples) => samples.toSorted((one, other) => one - other)[samples.length >> 1];

const root = fs.mkdtempSync('/dev/shm/pindown-sync-');
const sshd = await startSshd();
try {
  const ssh = sshCommand(sshd.login, root);
  const model = createFabric().host.env();
  const destination = join(root, 'destination');
  console.log(`The model adapter, tmpfs and loopback. Medians of ${values.rounds}.`);
  printRow('', 'cp, s', 'rsync, s', 'pindown, s', 'ratio', 'target');
  for (const { name, write, flags = [], isUnchanged, target } of cases) {
    const source = join(root, write.name);
    if (fs.mkdirSync(source, { recursive: true })) write(source);
    const paths = ['-e', ssh, `${source}/`, `${sshHost}:${destination}`];
    const commands = {
      // What the file system alone costs.
      cp: [['cp', '-au', `${source}/.`, destination]],
      rsync: [['rsync', '-rlpt', ...paths]],
      pindown: [
        [...pindownCommand, 'sync', '-q', '--remote-command', remoteCommand(model), ...flags, ...paths],
        model,
      ],
    };
    const samples = { cp: [], rsync: [], pindown: [] };
    for (let round = 0; round < Number(values.rounds); round++) {
      for (const [tool, command] of Object.entries(commands)) {
        if (!isUnchanged) fs.rmSync(destination, { recursive: true, force: true });
        else if (round === 0) execFileSync('rsync', ['-rlpt', '--delete', `${source}/`, destination]);
        samples[tool].push(await secondsFor(...command));
      }
    }
    // pindown went last.
    execFileSync('diff', ['-r', source, destination]);
    const [theirs, ours] = [median(samples.rsync), median(samples.pindown)];
    const figures = [median(samples.cp), theirs, ours, ours / theirs].map((each) => each.toFixed(2));
    const verdict = target ? `${target.toFixed(2)}, ${ours / theirs <= target ? 'met' : 'MISSED'}` : '';
    printRow(name, ...figures, verdict);
  }
} finally {
  await sshd.stop();
  fs.rmSync(root, { recursive: true });
}
