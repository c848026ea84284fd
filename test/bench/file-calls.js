// Shows what lib/files/fs/system-calls.ts gains by timing its calls. It copies folders of links within this host, on
// tmpfs, as it is and with a clock that makes every call seem quick, or slow.
// node test/bench/file-calls.js
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { fileCallFaults } from '../faults/paths.js';
import { pindownCommand } from '../support/cli.js';

const ROUNDS = 3;
const clocks = {
  'self-timed': '',
  'this thread': 'performance.now = () => 0;',
  'thread pool': 'let now = 0; performance.now = () => (now += 0.2);',
};
const fileSystems = [
  { name: 'tmpfs, 5,000 links', links: 5000, env: {} },
  {
    name: '1 ms a change, 300 links',
    links: 300,
    env: { LD_PRELOAD: fileCallFaults, FILE_CALL_DELAY_US: '1000' },
  },
];

const root = fs.mkdtempSync('/dev/shm/pindown-calls-');
try {
  const [node, command] = pindownCommand;
  const [source, destination, preload] = ['source', 'destination', 'clock.cjs'].map((name) =>
    join(root, name),
  );
  const seconds = {};
  for (const { name, links, env } of fileSystems) {
    fs.rmSync(source, { recursive: true, force: true });
    for (let index = 0; index < links; index++) {
      const folder = join(source, String(Math.floor(index / 10)));
      fs.mkdirSync(folder, { recursive: true });
      fs.symlinkSync('.', join(folder, String(index)));
    }
    const samples = Object.fromEntries(Object.keys(clocks).map((clock) => [clock, []]));
    for (let round = 0; round < ROUNDS; round++) {
      for (const [clock, code] of Object.entries(clocks)) {
        fs.writeFileSync(preload, code);
        const start = performance.now();
        execFileSync(node, ['-r', preload, command, 'sync', '-q', `${source}/`, destination], { env });
        samples[clock].push(Math.round(performance.now() - start) / 1000);
        fs.rmSync(destination, { recursive: true });
      }
    }
    const median = ([clock, times]) => [clock, times.sort((one, other) => one - other)[ROUNDS >> 1]];
    seconds[name] = Object.fromEntries(Object.entries(samples).map(median));
  }
  console.table(seconds);
} finally {
  fs.rmSync(root, { recursive: true });
}
