import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import fc from 'fast-check';
import { UsageError, parseCommandLine } from '../../dist/cli/command-line.js';
import { sync as command } from '../../dist/cli/sync/command.js';
import { RSYNC_FLAGS, readFlags } from '../../dist/cli/sync/flags.js';
import { changeMode } from '../../dist/files/modes.js';
import { DEFAULT_OPTIONS, checkCopyOptions } from '../../dist/files/options.js';
import { compileExclusion } from '../../dist/files/patterns.js';
import { assertStatus, run, workspace, writeFiles } from '../support/cli.js';

const parse = (...args) =>
  parseCommandLine(
    command,
    args.map((each) => Buffer.from(each)),
  );
const optionsOf = (...args) => readFlags(parse(...args).flags).copy;

test('-avh copies, and -h asks for help only when it stands alone', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { file: 'data' });
  const flags = ['-avhzWPS', '--partial', '--info=progress2', '--numeric-ids', '--no-i-r'];
  assertStatus(await run(t, ['sync', ...flags, `${source}/`, destination]), 0);
  assert.equal(fs.readFileSync(join(destination, 'file'), 'utf8'), 'data');
  assert.equal(parse('-h').options.help, true);
  assertStatus(await run(t, ['sync', '-h', source]), 2);
});

test('every other flag that rsync lists is refused by name', () => {
  const listed = execFileSync('rsync', ['--help'], { encoding: 'utf8' }).matchAll(
    /^--([\w-]+)\S*(?: (-[\w@]))?/gm,
  );
  const ours = ['quiet', 'rsh', 'port', 'timeout', 'version', 'help', ...Object.keys(RSYNC_FLAGS)];
  const others = [...listed].filter(([, name]) => !ours.includes(name));
  assert.ok(others.length > 50);
  for (const typed of others.flatMap(([, name, short]) => [`--${name}`, short ?? []].flat())) {
    const isRefusal = (error) => error instanceof UsageError && error.message.startsWith(`${typed} is not`);
    assert.throws(() => parse('-a', typed, 'from', 'to'), isRefusal, typed);
  }
  assert.throws(() => parse('-avAX'), /^Error: -A is not/);
  assert.throws(() => parse('--rsync-path=x'), /--remote-command/);
});

test('a later flag outranks an earlier one, and operands may stand anywhere', () => {
  assert.deepEqual(optionsOf(), DEFAULT_OPTIONS);
  assert.deepEqual(optionsOf('--no-p', '-a', '--no-o'), { ...DEFAULT_OPTIONS, group: true });
  const { operands, options } = parse(
    'a',
    'b',
    '-ve',
    'ssh -p 1',
    'c',
    'd',
    '--exclude',
    'x',
    '--',
    '-n',
    'e',
    '-v',
  );
  assert.deepEqual(operands.map(String), ['a', 'b', 'c', 'd', '-n', 'e', '-v']);
  assert.deepEqual(options, { rsh: 'ssh -p 1' });
  const all = optionsOf('-aHRmx', '--del', '--chmod=D755,g=u', '--bwlimit=1', '-@1', '--include=é');
  const sent = JSON.parse(JSON.stringify(all));
  assert.deepEqual(checkCopyOptions(sent, 'options'), sent);
});

test('sizes and rates have the units of rsync', () => {
  const sizes = { 0: 0, '1.5k': 1536, '1KiB': 1024, '1.5mb-1': 1_499_999, '2g+1': 2 ** 31 + 1, '7b': 7 };
  for (const [text, size] of Object.entries(sizes))
    assert.equal(optionsOf(`--max-size=${text}`).maxSize, size);
  const rateOf = (text) => optionsOf('--bwlimit', text).bytesPerSecond;
  assert.deepEqual(['100', '1.5m', '0'].map(rateOf), [102_400, 1.5 * 2 ** 20, undefined]);
  for (const flag of [
    '--min-size=big',
    '--max-size=0-1',
    '--chmod=u+q',
    '--chmod=DF644',
    '--modify-window=.5',
    '--info=name2',
  ])
    assert.throws(() => optionsOf(flag), new RegExp(`${flag.split('=')[0]} takes .*, not "`));
  assert.throws(() => optionsOf('--delete-after', '--delete-before'), /cannot go with/);
});

test('a list is read as editors save it, or the cause is named', (t) => {
  const list = join(workspace(t).root, 'list');
  const read = (text, ...flags) => (fs.writeFileSync(list, text), optionsOf(...flags));
  const saved = '\uFEFFa\r\n\r\n \t\r\n# note\r\n; note\r\n- b c\rd';
  assert.deepEqual(read(saved, '--exclude=z', '--include-from', list).rules, ['- z', '+ a', '- b c', '+ d']);
  const { fileList, relative, recursive } = read(saved, '-a', '--files-from', list);
  assert.deepEqual([fileList, relative, recursive], ['a\0- b c\0d', true, false]);
  assert.equal(read('#a\nb\0c\0', '--files-from', list, '-0').fileList, '#a\nb\0c');
  assert.throws(() => read(Buffer.from(saved, 'utf16le'), '--files-from', list), /--from0.*UTF-16/);
  assert.throws(() => read('*.key \n', '--exclude-from', list), /"\*\.key " .* ends with a blank/);
  assert.throws(() => optionsOf('--exclude-from', `${list}x`), /cannot read .*no such file/);
});

test('--chmod gives the modes that rsync gives', (t) => {
  const { source, destination } = workspace(t);
  const modes = [0o644, 0o750, 0o401, 0o3775, 0o4711];
  const entries = modes.flatMap((mode) => [false, true].map((isFolder) => ({ mode, isFolder })));
  entries.forEach(({ mode, isFolder }, index) => {
    if (isFolder) fs.mkdirSync(`${source}/${index}`);
    else fs.writeFileSync(`${source}/${index}`, '');
    fs.chmodSync(`${source}/${index}`, mode);
  });
  const letters = (all) => fc.subarray([...all], { maxLength: 2 }).map((some) => some.join(''));
  const what = fc.oneof(letters('rwxXst'), letters('rwxXst'), fc.constantFrom(...'ugo'));
  const symbolic = fc.tuple(letters('ugoa'), fc.constantFrom(...'+-='), what).map((parts) => parts.join(''));
  const item = fc.tuple(
    fc.constantFrom('', 'D', 'F'),
    fc.oneof(symbolic, symbolic, fc.constantFrom('644', '2770')),
  );
  const property = fc.property(fc.array(item, { minLength: 1, maxLength: 2 }), (items) => {
    const flag = `--chmod=${items.map((parts) => parts.join('')).join()}`;
    // A dry run shows each mode, even one that would lock its owner out.
    const shown = execFileSync('rsync', [
      '-rpn',
      flag,
      '--out-format=%n %B',
      `${source}/`,
      `${destination}/new`,
    ]);
    entries.forEach(({ mode, isFolder }, index) => {
      const [, text] = new RegExp(`^${index}/? (.*)`, 'm').exec(shown);
      const bitAt = (each, at) =>
        (/[rwxst]/.test(each) ? 0o400 >> at : 0) | (/[st]/i.test(each) ? 0o4000 >> (at / 3) : 0);
      const expected = [...text].reduce((sum, each, at) => sum | bitAt(each, at), 0);
      assert.equal(
        changeMode(mode, isFolder, optionsOf(flag).chmod).toString(8),
        expected.toString(8),
        `${flag} on ${mode.toString(8)}`,
      );
    });
  });
  fc.assert(property, { seed: 1, numRuns: 40 });
});

test('no pattern makes a match backtrack, and plain patterns are not tried one by one', () => {
  // Each of these would take years, or hours, and so overrun the test's limit.
  assert.equal(compileExclusion([`${'*_'.repeat(30)}[y]`])('x_'.repeat(120), false), false);
  assert.equal(compileExclusion([`${'**/a/'.repeat(30)}[y]`])('a/'.repeat(500), false), false);
  assert.equal(compileExclusion([`[${'\\a[:alpha:]'.repeat(100)}`])('a', false), false);
  const paths = Array.from({ length: 200_000 }, (_, index) => `folder/${index}`);
  const excludes = compileExclusion(['+ *7', ...paths]);
  assert.equal(paths.filter((path) => excludes(path, false)).length, 180_000);
});
