// PINDOWN_TEST_SEEDS=FIRST-LAST tries other faults.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { seeded } from '../simulation/random.js';
import { MiB, assertStatus, pindownCommand, writeFiles, writeSmallFiles } from '../support/cli.js';
import { hostNames, hostsWorkspace, withFault } from '../support/hosts.js';
import { pattern } from '../support/pattern.js';
import { markedProcesses } from '../support/sync.js';
import { addHost } from './fabric.js';
import { connectX } from './profiles.js';

const [firstSeed, lastSeed] = (process.env.PINDOWN_TEST_SEEDS ?? '1-2').split('-').map(Number);

/** Hosts with an adapter each. `commandOf` gives each one's pindown. */
function onModel(t, count, commandOf = () => pindownCommand) {
  const near = addHost(connectX());
  const hosts = Object.fromEntries(hostNames(count).map((name) => [name, addHost(connectX())]));
  const on = (name, command) => ['env', `MODEL_HOST=${hosts[name].env().MODEL_HOST}`, ...command];
  const place = hostsWorkspace(t, count, {
    flags: [],
    env: near.env(),
    commandOf: (name) => on(name, commandOf(name)),
  });
  return { ...place, near, mend: (name) => place.setCommand(name, on(name, pindownCommand)) };
}

test("the source's adapter carries the tree once, for large files and for small", async (t) => {
  const { source, copy, near, assertCopied } = onModel(t, 4);
  const small = Array.from({ length: 400 }, (_, index) => [`${index % 3}/${index}`, pattern(20_000, index)]);
  writeFiles(source, { large: pattern(8 * MiB), ...Object.fromEntries(small) });
  const outcome = await copy();
  assertStatus(outcome, 0);
  assertCopied();
  const share = near.devices[0].observe().bytesOut / (8 * MiB + 400 * 20_000);
  // A machine that stalls has a host bypassed, and says so.
  assert.ok(share >= 1 && (share < 1.1 || outcome.summary.warnings), `${share} times the tree`);
});

describe('hosts that are killed, stopped and corrupt', { concurrency: 2 }, () => {
  for (let seed = firstSeed; seed <= lastSeed; seed++) {
    test(`leave the others identical to the source: seed ${seed}`, async (t) => {
      const { below, pick } = seeded(seed);
      const kinds = [
        'SIGKILL',
        'SIGSTOP',
        'corrupt',
        'corrupt',
        pick(['SIGKILL', 'corrupt', 'none']),
        'none',
      ];
      const faults = Object.fromEntries(
        hostNames(6).map((name) => [name, kinds.splice(below(kinds.length), 1)[0]]),
      );
      const commandOf = (name) =>
        faults[name] === 'none'
          ? pindownCommand
          : withFault(`${faults[name]}:${1 + below(faults[name] === 'corrupt' ? 10 : 40)}`);
      const { source, names, copy, mend, assertCopied, mark } = onModel(t, 6, commandOf);
      writeSmallFiles(join(source, 'm'), 100 + below(100));
      writeFiles(source, {
        a: pattern(12 * MiB + below(MiB), seed),
        z: pattern(12 * MiB + below(MiB), seed + 1),
      });

      const first = await copy(['--timeout', 10]);
      assertStatus(first, 1);
      const victims = names.filter((name) => faults[name].startsWith('SIG'));
      for (const name of victims)
        assert.ok(first.stderr.includes(`${name}: fault: ${faults[name]}`), first.stderr);
      const done = first.summary.hosts.filter(({ ok }) => ok).map(({ host }) => host);
      assert.deepEqual(
        done,
        names.filter((name) => !victims.includes(name)),
        first.stderr,
      );
      assertCopied(done);
      assert.deepEqual(markedProcesses(mark), []);
      assert.match(first.stderr, /fault: corrupt/);
      t.diagnostic(`${first.stderr.split('fault: corrupt').length - 1} pieces were corrupted`);

      victims.forEach(mend);
      const second = await copy();
      assertStatus(second, 0);
      assertCopied();
      for (const { host, bytesSent } of second.summary.hosts)
        if (done.includes(host)) assert.equal(bytesSent, 0);
    });
  }
});
