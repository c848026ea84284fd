// Stock rsync is the oracle. PINDOWN_TEST_SEEDS=FIRST-LAST tries other cases.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { test } from 'node:test';
import fc from 'fast-check';
import { compileExclusion } from '../../dist/files/patterns.js';
import { drawCase } from '../oracle/cases.js';
import { compare } from '../oracle/compare.js';
import { DIFFERENCES } from '../oracle/differences.js';
import { run, workspace, writeFiles } from '../support/cli.js';
import { syncHere } from '../support/sync-here.js';
import { overTcp } from '../support/sync.js';

const [firstSeed, lastSeed] = (process.env.PINDOWN_TEST_SEEDS ?? '1-150').split('-').map(Number);
const CASES_IN_TEST = 25;

async function inThisProcess(args, cwd) {
  const home = process.cwd();
  process.chdir(cwd);
  return syncHere(args).finally(() => process.chdir(home));
}

for (let first = firstSeed; first <= lastSeed; first += CASES_IN_TEST) {
  const last = Math.min(first + CASES_IN_TEST - 1, lastSeed);
  test(`sync leaves and lists what rsync does: seeds ${first} to ${last}`, async (t) => {
    // Syncing to a disk would take most of the time.
    const root = fs.mkdtempSync('/dev/shm/pindown-');
    t.after(() => fs.rmSync(root, { recursive: true }));
    // One case of each test is run by the command itself.
    const asCommand = (args, cwd) => run(t, ['sync', ...overTcp(), ...args], { cwd });
    for (let seed = first; seed <= last; seed++) {
      const allowed = await compare(drawCase(seed), root, seed === last ? asCommand : inThisProcess);
      if (process.env.PINDOWN_TEST_SEEDS && allowed.length > 0)
        t.diagnostic(`seed ${seed} allowed for: ${allowed.join('; ')}`);
    }
  });
}

test('the manual lists the same differences', () => {
  const [, section] = /## Where it differs from rsync\n([^]*?)\n## /.exec(
    fs.readFileSync('docs/sync.md', 'utf8'),
  );
  const names = Object.keys(DIFFERENCES);
  const items = section.split('\n- ').slice(1);
  assert.deepEqual(
    items.map((item) => names.find((name) => item.startsWith(name)) ?? item).sort(),
    names.sort(),
  );
});

test('a pattern excludes what it excludes for rsync', (t) => {
  const { source } = workspace(t);
  const names = ['a', 'ab', 'b', '*', '[', '\\', '-', 'A1'];
  const paths = names.flatMap((top) =>
    names.flatMap((middle) => ['a', 'b'].map((end) => [top, middle, end])),
  );
  writeFiles(source, Object.fromEntries(paths.map((path) => [path.join('/'), ''])));
  const part = fc.constantFrom(
    ...'a a b / / * * ** *** ? \\ \\* [ [a-b] [!a] [^b] []] [[:upper:]] [a-]'.split(' '),
  );
  const rule = fc.array(part, { minLength: 1, maxLength: 4 }).map((parts) => parts.join(''));
  const rules = fc.oneof(
    fc.tuple(rule),
    fc.tuple(
      rule.map((each) => `+ ${each}`),
      rule,
    ),
  );
  const property = fc.property(rules, (patterns) => {
    const flags = ['-rn', '--out-format=%n', ...patterns.map((each) => `--exclude=${each}`)];
    const listing = execFileSync('rsync', [...flags, `${source}/`, `${source}/none`], { encoding: 'utf8' });
    const excludes = compileExclusion(patterns);
    const isKept = (path) =>
      path.every((_, depth) => !excludes(path.slice(0, depth + 1).join('/'), depth < 2));
    assert.deepEqual(
      paths
        .filter(isKept)
        .map((path) => path.join('/'))
        .sort(),
      listing
        .split('\n')
        .filter((line) => /^[^/]+\/[^/]+\/[ab]$/.test(line))
        .sort(),
    );
  });
  fc.assert(property, { seed: firstSeed, numRuns: Math.ceil((lastSeed - firstSeed + 1) / 4) });
});
