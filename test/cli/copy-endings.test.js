import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import {
  MiB,
  assertSameTree,
  assertStatus,
  copy,
  isInMidFile,
  listen,
  run,
  start,
  temporaryFiles,
  workspace,
  writeEndlessFile,
  writeFiles,
} from '../support/cli.js';
import { openDescriptors } from '../support/resources.js';

const flags = ['--transport', 'tcp'];

/** Starts a copy, and resolves once it is in the middle of `source/b-endless`. */
async function inMidFile(t, receiverFlags = ['--once']) {
  const folders = workspace(t);
  const endless = join(folders.source, 'b-endless');
  writeFiles(folders.source, { 'a-before': 'before', 'c-after': 'after' });
  writeEndlessFile(endless);
  const receiver = await listen(t, ['receive', folders.destination, ...flags, ...receiverFlags]);
  const sender = start(t, ['send', ...flags, receiver.target, folders.source]);
  const arrived = join(folders.destination, 'source');
  const isFirstFileDone = () =>
    fs.existsSync(join(arrived, 'a-before')) && temporaryFiles(arrived).length === 1;
  await sender.until(() => isInMidFile(folders.destination) && isFirstFileDone());
  return { ...folders, endless, arrived, receiver, sender };
}

for (const [victim, survivor] of [
  ['sender', 'receiver'],
  ['receiver', 'sender'],
]) {
  test(`Ctrl-C at the ${victim} is explained at both ends and leaves a partial file to go on from`, async (t) => {
    const ends = await inMidFile(t);
    assertStatus(await ends[victim].kill('SIGINT'), 130);
    const outcome = await ends[survivor].exited;
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, new RegExp(`The ${victim} stopped: Interrupted by SIGINT`));
    assert.deepEqual(fs.readdirSync(ends.arrived), [...temporaryFiles(ends.arrived), 'a-before']);
    assert.ok(isInMidFile(ends.arrived));
  });

  test(`after the ${victim} is killed, running the copy again completes it`, async (t) => {
    const { source, destination, endless, arrived, ...ends } = await inMidFile(t);
    await ends[victim].kill('SIGKILL');
    const outcome = await ends[survivor].exited;
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, /did not finish/);
    assert.ok(!fs.existsSync(join(arrived, 'b-endless')));
    assert.equal(temporaryFiles(destination).length, 1);

    fs.truncateSync(endless, 3 * MiB);
    for (const end of await copy(t, [source], destination, { flags })) {
      assertStatus(end, 0);
      assert.deepEqual([end.summary.files, end.summary.identical], [2, 1]);
      assert.ok(end.summary.bytesSent <= 2 * MiB + 'after'.length, 'what had arrived was sent again');
    }
    assertSameTree(source, arrived);
  });
}

test('Ctrl-C ends a sender whose receiver has frozen', async (t) => {
  const { sender, receiver } = await inMidFile(t);
  receiver.child.kill('SIGSTOP');
  assertStatus(await sender.kill('SIGINT'), 130);
});

test('a source that shrinks fails at both ends, and the rest arrives', async (t) => {
  const { endless, arrived, sender, receiver } = await inMidFile(t);
  fs.truncateSync(endless, 0);
  for (const outcome of [await sender.exited, await receiver.exited]) {
    assertStatus(outcome, 1);
    assert.match(outcome.stderr, /failed ".*b-endless": it changed while it was being read/);
  }
  assert.deepEqual(fs.readdirSync(arrived), ['a-before', 'c-after']);
});

test('a receiver serves senders side by side, outlives failures, and leaks nothing', async (t) => {
  const { source, destination, sender, receiver } = await inMidFile(t, []);
  const send = (options) => run(t, ['send', ...flags, receiver.target, join(source, 'c-after')], options);
  const summaries = (count) =>
    receiver.until(({ stdout }) => stdout.match(/Received from/g)?.length === count);

  assertStatus(await send(), 0);
  await sender.kill('SIGKILL');
  await receiver.until(({ stderr }) => stderr.includes('did not finish'));
  assert.equal(temporaryFiles(destination).length, 1);

  const stranger = await send({ env: { PINDOWN_SECRET: 'another secret' } });
  assertStatus(stranger, 1);
  assert.match(stranger.stderr, /secret/);

  const again = await send();
  assert.match(again.stdout, /^Sent to 127\.0\.0\.1:\d+ over TCP: 0 files, .*; 1 already there\n$/);
  await summaries(2);
  assert.ok(!JSON.stringify(openDescriptors(receiver.child.pid)).includes(destination));
  assertStatus(await receiver.kill('SIGTERM'), 0);
});
