// Times `pindown sync` to many hosts, beside one host, as many one-host copies at once, and the CPUs' limit.
// node test/bench/sync-hosts.js [--hosts N] [--mib N] [--gbps N] [--rounds N] [--only PATTERN]
//
// The model's links are slowed, so that they and not the CPUs are the limit. Its limit is on what one process sends,
// and the source's copies that run at once are several processes, so each of those gets its share of the rate.
import { execFile, execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs, promisify } from 'node:util';
import { createFabric } from '../model/fabric.js';
import { plain } from '../model/profiles.js';
import { MiB, pindownCommand } from '../support/cli.js';
import { hostNames, makeHosts } from '../support/hosts.js';
import { median } from './statistics.js';

const defaults = { hosts: '8', mib: '1024', gbps: '1', rounds: '3', only: '' };
const options = Object.entries(defaults).map(([name, value]) => [name, { type: 'string', default: value }]);
const { values } = parseArgs({ options: Object.fromEntries(options) });
const [count, mib, gbps, rounds] = [values.hosts, values.mib, values.gbps, values.rounds].map(Number);

// Node 20 parses these certificates at every start, which takes 90 ms.
delete process.env.NODE_EXTRA_CA_CERTS;

/** As a model's weights are: seven shards, and an eighth of the bytes in files of 128 KiB. */
function writeTree(folder) {
  fs.mkdirSync(join(folder, 'small'), { recursive: true });
  for (let shard = 0; shard < 7; shard++)
    fs.writeFileSync(join(folder, `shard-${shard}`), randomBytes((mib / 8) * MiB));
  for (let index = 0; index < mib; index++)
    fs.writeFileSync(join(folder, 'small', String(index)), randomBytes(MiB / 8));
}

const root = fs.mkdtempSync('/dev/shm/pindown-hosts-');
try {
  const source = join(root, 'source');
  writeTree(source);
  const fabric = createFabric();
  const commandOf = () => [
    'env',
    `MODEL_HOST=${fabric.addHost(plain()).env().MODEL_HOST}`,
    `MODEL_GBPS=${gbps}`,
    ...pindownCommand,
  ];
  const { names, flags, copyOn } = makeHosts(root, hostNames(count), commandOf);
  const copyTo = (list, rate) => {
    const [program, ...args] = [...pindownCommand, 'sync', '-q', ...flags, `${source}/`, `${list}:copy`];
    return promisify(execFile)(program, args, {
      env: { ...process.env, ...fabric.host.env(), MODEL_GBPS: String(rate) },
    });
  };
  const bareRelay = (name) =>
    promisify(execFile)(process.execPath, [join(import.meta.dirname, 'bare-relay.js'), copyOn(name), mib]);
  const rows = [
    { name: 'one host', hosts: names.slice(0, 1), copy: () => copyTo('n1', gbps) },
    { name: `a list of ${count}`, hosts: names, copy: () => copyTo(`n[1-${count}]`, gbps) },
    {
      name: `${count} copies at once`,
      hosts: names,
      copy: () => Promise.all(names.map((name) => copyTo(name, gbps / count))),
    },
    {
      name: `${count} bare relays`,
      hosts: names,
      isBare: true,
      copy: () => Promise.all(names.map(bareRelay)),
    },
  ].flatMap((row) => (new RegExp(values.only).test(row.name) ? { ...row, seconds: [], sent: [] } : []));

  const bytesOut = () => fabric.host.devices[0].observe().bytesOut;
  for (let round = 0; round < rounds; round++) {
    for (const { hosts, isBare, copy, seconds, sent } of rows) {
      // A virtual machine gives freed memory back to its host after 2 s, and each row should meet it alike.
      await sleep(3000);
      const [start, before] = [performance.now(), bytesOut()];
      process.stderr.write(
        [await copy()]
          .flat()
          .map(({ stderr }) => stderr)
          .join(''),
      );
      seconds.push((performance.now() - start) / 1000);
      sent.push((bytesOut() - before) / (mib * MiB));
      for (const name of hosts) {
        if (round === 0 && !isBare) execFileSync('diff', ['-r', source, copyOn(name)]);
        fs.rmSync(copyOn(name), { recursive: true });
      }
    }
  }

  console.log(`${mib} MiB on tmpfs, over the model adapter at ${gbps} Gb/s. Medians of ${rounds}.`);
  const printRow = (name, ...cells) =>
    console.log(name.padEnd(20), ...cells.map((cell) => cell.padStart(18)));
  printRow('', 'seconds', `times ${rows[0].name}`, 'trees sent');
  for (const { name, seconds, sent } of rows) {
    const ratio = median(seconds.map((each, round) => each / rows[0].seconds[round]));
    printRow(name, ...[median(seconds), ratio, median(sent)].map((each) => each.toFixed(2)));
  }
} finally {
  fs.rmSync(root, { recursive: true });
}
