// Going on from what an earlier copy left, wherever and by whichever release it ran.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { MiB, assertStatus, copy, temporaryFiles, workspace, writeFiles } from '../support/cli.js';
import { pattern } from '../support/pattern.js';
import { syncHere } from '../support/sync-here.js';
import { startSync } from '../support/sync.js';

/** As a writer on another host names it, or with pid 0 one that has given up. */
const partialOf = (name, pid = 4242) =>
  `.pindown-2-${createHash('sha256').update(name).digest('hex').slice(0, 16)}-0123456789ab-${pid}-777-0.part`;

/** Syncs `weights`, and asserts that the one partial file in `destination` became it, with `missing` bytes more. */
async function assertResumedInPlace(source, destination, missing, flags = []) {
  const { ino } = fs.statSync(join(destination, temporaryFiles(destination)[0]));
  const outcome = await syncHere([...flags, `${source}/`, destination]);
  assertStatus(outcome, 0);
  assert.deepEqual([outcome.report.bytesSent, fs.readdirSync(destination)], [missing, ['weights']]);
  assert.equal(fs.statSync(join(destination, 'weights')).ino, ino);
  execFileSync('cmp', [join(source, 'weights'), join(destination, 'weights')]);
}

describe('a partial file', { concurrency: 4 }, () => {
  // The archive has what the `sync` of 0.1.0 left after SIGINT and after SIGKILL, 3 MiB into such a file.
  for (const ending of ['interrupted', 'killed']) {
    test(`of release 0.1.0, which was ${ending}, is resumed in place`, async (t) => {
      const { root, source } = workspace(t);
      const archive = 'test/support/fixtures/released-partial-files.tar.gz';
      execFileSync('tar', ['-xzf', archive, '--no-same-owner', '-C', root, ending]);
      writeFiles(source, { weights: Buffer.alloc(4 * MiB, 'half of a file.\n') });
      await assertResumedInPlace(source, join(root, ending), MiB);
    });
  }

  for (const flags of [[], ['--delete-before']]) {
    test(`that another host has just left is resumed in place ${flags}`, async (t) => {
      const { source, destination } = workspace(t);
      writeFiles(source, { weights: pattern(3 * MiB) });
      fs.writeFileSync(join(destination, partialOf('weights')), pattern(3 * MiB).subarray(0, 2 * MiB), {
        mode: 0o600,
      });
      await assertResumedInPlace(source, destination, MiB, flags);
    });
  }

  test('that another host is writing is left to it', async (t) => {
    const { source, destination } = workspace(t);
    const partial = join(destination, partialOf('weights'));
    writeFiles(source, { weights: pattern(3 * MiB) });
    fs.writeFileSync(partial, pattern(3 * MiB).subarray(0, MiB), { mode: 0o600 });
    const writer = setInterval(() => fs.appendFileSync(partial, '.'), 50);
    const { report } = await syncHere(['--delete', `${source}/`, destination]).finally(() =>
      clearInterval(writer),
    );
    assert.deepEqual(
      [report.bytesSent, fs.readdirSync(destination)],
      [2 * MiB, [partialOf('weights'), 'weights']],
    );
  });

  test('is touched while its content is awaited, and not written once it has been taken over', async (t) => {
    const { destination } = workspace(t);
    const writer = startSync(t, ['-', join(destination, 'file')]);
    writer.child.stdin.on('error', () => undefined).write('first');
    const stat = () => fs.statSync(join(destination, temporaryFiles(destination)[0] ?? '.'));
    const { ctimeMs } = await writer.until(() => stat().size === 5 && stat());
    await writer.until(() => stat().ctimeMs > ctimeMs);
    fs.renameSync(join(destination, temporaryFiles(destination)[0]), join(destination, 'taken'));
    const taken = Date.now();
    await writer.until(() => Date.now() > taken + 2500);
    writer.child.stdin.end('late');
    assert.match((await writer.exited).stderr, /removed or taken over/);
    assert.equal(fs.readFileSync(join(destination, 'taken'), 'utf8'), 'first');
  });

  test('of a batch is cleared away, since it names no file', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(destination, { '.pindown-2-0000000000000000-0123456789ab-0-777-5.part': '' });
    assertStatus(await syncHere([`${source}/`, destination]), 0);
    assert.deepEqual(fs.readdirSync(destination), []);
  });

  test('shows that an empty file beside it is only the claim of a `receive` that was killed', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { claimed: 'content', mine: 'content' });
    writeFiles(destination, { claimed: '', [partialOf('claimed', 0)]: 'content', mine: '' });
    const paths = ['claimed', 'mine'].map((name) => join(source, name));
    const [{ summary }] = await copy(t, paths, destination, { flags: ['--transport', 'tcp'] });
    assert.deepEqual([summary.files, summary.kept], [1, 1]);
    assert.deepEqual(
      fs.readdirSync(destination).map((name) => fs.readFileSync(join(destination, name), 'utf8')),
      ['content', ''],
    );
  });
});
