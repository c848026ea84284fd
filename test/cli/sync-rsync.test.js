// The real rsync is the oracle. PINDOWN_TEST_SEEDS=FIRST-LAST tries other seeds.
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import fc from 'fast-check';
import { compileExclusion } from '../../dist/files/patterns.js';
import { run, workspace, writeFiles } from '../support/cli.js';
import { pattern } from '../support/pattern.js';
import { describeTree, overTcp } from '../support/sync.js';

const [firstSeed, lastSeed] = (process.env.PINDOWN_TEST_SEEDS ?? '1-12').split('-').map(Number);

// Latin-1, a byte a character. Few enough that the trees share many.
const PLAIN_NAMES = ['a', 'b', 'c.txt', '.hidden'];
const AWKWARD_NAMES = [
  'with space',
  'new\nline',
  '-rf',
  '*',
  '[a]',
  'back\\slash',
  "it's $HOME",
  'x:y',
  '\xff\xe9',
];
const PATTERNS = [
  'a',
  'b/',
  '/a',
  '/one/b',
  '*.txt',
  '.*',
  'a/b',
  'a/*',
  '**/b',
  'a/**',
  'b/***',
  '[ab]',
  '?',
  '* *',
];
const SOURCES = ['one', 'one/', 'one/.', 'one/', 'two', 'two/', 'one/a', 'two/b', 'one/c.txt', 'missing'];

const leaf = fc.oneof(
  {
    weight: 4,
    arbitrary: fc.record({
      size: fc.constantFrom(0, 1, 1, 1, 5000, 300_000),
      round: fc.integer({ min: 1, max: 2 }),
      mode: fc.constantFrom(0o644, 0o600, 0o755, 0o444),
      time: fc.constantFrom(1e9, 1e9, 1.5e9 + 0.25),
    }),
  },
  { weight: 1, arbitrary: fc.record({ target: fc.constantFrom('c.txt', 'b', '../../outside', 'nowhere') }) },
);
const name = fc.constantFrom(...PLAIN_NAMES, ...PLAIN_NAMES, ...PLAIN_NAMES, ...AWKWARD_NAMES);
const folder = (depth) =>
  fc.record({
    entries: fc.uniqueArray(fc.tuple(name, depth === 0 ? leaf : fc.oneof(leaf, leaf, folder(depth - 1))), {
      maxLength: 6,
      selector: ([each]) => each,
    }),
    mode: fc.constantFrom(0o755, 0o700, 0o555, 0o2775),
    time: fc.constantFrom(1.1e9, 1.2e9 + 0.5),
  });

const scenario = fc.record({
  one: folder(2),
  two: folder(1),
  before: fc.oneof(fc.constant(undefined), folder(2), folder(2)),
  sources: fc.array(fc.constantFrom(...SOURCES), { minLength: 1, maxLength: 2 }),
  destination: fc.constantFrom('to', 'to', 'to/', 'to/a', 'to/b/'),
  flags: fc.subarray(['--delete', '-c', '-L']),
  isDryRun: fc.constantFrom(...Array(9).fill(false), true),
  excludes: fc.oneof(fc.constant([]), fc.subarray(PATTERNS, { maxLength: 2 })),
  route: fc.constantFrom('local', 'local', 'push', 'pull'),
});

function plant(path, node) {
  const bytes = Buffer.from(path, 'latin1');
  if (node.target) {
    fs.symlinkSync(node.target, bytes);
    return fs.lutimesSync(bytes, 1.3e9, 1.3e9);
  }
  if (node.entries) fs.mkdirSync(bytes);
  else fs.writeFileSync(bytes, pattern(node.size, node.round));
  for (const [each, child] of node.entries ?? []) plant(`${path}/${each}`, child);
  fs.chmodSync(bytes, node.mode);
  fs.utimesSync(bytes, node.time, node.time);
}

async function compare(t, seed) {
  const [drawn] = fc.sample(scenario, { seed, numRuns: 1, unbiased: true });
  const { one, two, before, sources, destination, flags, isDryRun, excludes, route } = drawn;
  const { root, source } = workspace(t);
  plant(join(source, 'one'), one);
  plant(join(source, 'two'), two);
  plant(join(source, 'outside'), { size: 7, round: 3, mode: 0o640, time: 1e9 });
  const [theirs, ours] = ['theirs', 'ours'].map((each) => join(root, each));
  for (const side of [theirs, ours]) {
    fs.mkdirSync(side);
    if (before) plant(join(side, 'to'), before);
  }
  const options = [...flags, ...(isDryRun ? ['-n'] : []), ...excludes.map((each) => `--exclude=${each}`)];
  const from = sources.map((each) => `${route === 'pull' ? 'far:' : ''}${source}/${each}`);
  const to = `${route === 'push' ? 'far:' : ''}${ours}/${destination}`;
  const outcome = await run(t, ['sync', ...overTcp(), ...options, ...from, to]);
  // pindown deletes last, so that any source error prevents it. rsync deletes even if a named source is missing.
  const exists = (path) =>
    spawnSync('stat', [...flags.filter((each) => each === '-L'), path], { cwd: source }).status === 0;
  const deletion = flags.includes('--delete') && sources.every(exists) ? ['--delete-after'] : [];
  const rsyncOptions = [...options.filter((each) => each !== '--delete'), ...deletion];
  const oracle = spawnSync('rsync', ['-rlpt', ...rsyncOptions, ...sources, `${theirs}/${destination}`], {
    cwd: source,
    encoding: 'utf8',
  });
  const story = `${[route, ...options, ...sources, destination].join(' ')}\n${outcome.stderr}${oracle.stderr}`;
  t.diagnostic(story);
  assert.deepEqual(describeTree(ours), describeTree(theirs));
  if (!isDryRun) assert.equal(outcome.status === 0, oracle.status === 0, story);
}

describe('sync leaves what rsync -rlpt leaves', { concurrency: 2 }, () => {
  for (let seed = firstSeed; seed <= lastSeed; seed++) test(`seed ${seed}`, (t) => compare(t, seed));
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
  fc.assert(property, { seed: firstSeed, numRuns: 3 * (lastSeed - firstSeed + 1) });
});
