// What a recording of the cable between two hosts holds.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createContext } from 'pindown';
import { assertStatus, listen, run, workspace, writeFiles } from '../support/cli.js';
import { address, barrier, exchange, pairTest, peerAddress, role } from '../support/pair.js';

const marker = 'a marker that must stay private';
const [small, large] = [1000, 300_000].map((size) => Buffer.alloc(size, marker));

async function recorded(t, traffic) {
  const recorder = spawn('python3', ['test/pair/fixtures/record-cable.py'], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  t.after(() => recorder.kill());
  const frames = [];
  await once(
    recorder.stdout.on('data', (data) => frames.push(data)),
    'data',
  );
  await barrier();
  await traffic();
  await barrier();
  recorder.stdin.end();
  await once(recorder, 'close');
  const wire = Buffer.concat(frames);
  assert.ok(wire.length > large.length);
  return wire;
}

async function exchangeMessagesAndRead(encrypt) {
  const context = createContext({ encrypt });
  try {
    if (role === 'server') {
      await context.expose('bytes', large);
      const server = await context.listen({ port: 0 });
      await exchange(server.address().port);
      await (await server.accept()).serve(({ data }) => data);
    } else {
      const connection = await context.connect({
        host: peerAddress,
        port: await exchange(),
        timeout: 60_000,
      });
      assert.equal(connection.info.transport, 'rdma');
      for (const data of [small, large]) assert.deepEqual(await connection.request(data), data);
      const into = Buffer.alloc(large.length);
      await (await connection.open('bytes')).read([{ offset: 0, into }]);
      assert.deepEqual(into, large);
    }
  } finally {
    await context.close();
  }
}

pairTest('messages and reads are on the cable in clear, but not with encrypt', async (t) => {
  for (const encrypt of [false, true])
    assert.equal((await recorded(t, () => exchangeMessagesAndRead(encrypt))).includes(marker), !encrypt);
});

async function sendFile(t, flags) {
  const { source, destination } = workspace(t);
  if (role === 'server') {
    const receiver = await listen(t, ['receive', destination, '--once', ...flags], { host: address });
    await exchange(receiver.target);
    assertStatus(await receiver.exited, 0);
    assert.deepEqual(readFileSync(join(destination, marker)), large);
  } else {
    writeFiles(source, { [marker]: large });
    const sent = await run(t, ['send', ...flags, await exchange(), join(source, marker)]);
    assertStatus(sent, 0);
    assert.match(sent.stdout, /over rxe0/);
  }
}

pairTest("pindown send hides a file's name and content, but not with --no-encrypt", async (t) => {
  for (const flags of [['--no-encrypt'], []])
    assert.equal((await recorded(t, () => sendFile(t, flags))).includes(marker), flags.length > 0);
});
