import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { createContext } from 'pindown';
import { large, small } from './traffic.js';

const show = (label, text) => console.log(`${label.padEnd(24)}${text}`);
const whole = (number) => Math.round(number).toLocaleString('en-US');

async function secondsFor(work) {
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}

function showCounts(side, { cache, verification, bytes }) {
  show(`${side} cache`, `${cache.hits} hits, ${cache.misses} misses; ${whole(bytes.copied)} bytes copied`);
  show(`${side} verification`, `${verification.mismatches} mismatches, ${verification.repaired} repaired`);
}

const context = createContext();
const server = await context.listen({ host: '127.0.0.1', port: 0 });
fork(new URL('receiver.js', import.meta.url), [server.address().port]).on('exit', (status) => {
  if (status !== 0) process.exit(1);
});
const connection = await server.accept();
const { device, mtu, verify } = connection.info;
show('Device', `${device}, MTU ${mtu}, verification ${verify ? 'on' : 'off'}`);

const payload = Buffer.alloc(large.size, randomBytes(1_000_003));
for (let round = 0; round < large.count; round++) {
  const seconds = await secondsFor(() => connection.send(payload, { tag: large.tag }));
  show(
    `${large.size / 1e6} MB, ${round ? 'same' : 'new'} buffer`,
    `${whole(large.size / 1e6 / seconds)} MB/s`,
  );
}

const seconds = await secondsFor(async () => {
  const message = Buffer.alloc(small.size);
  for (let index = 0; index < small.count; index++) {
    message.writeUInt32LE(index);
    await connection.send(message, { tag: small.tag });
  }
  await connection.flush();
});
show(`${whole(small.count)} of ${small.size} bytes`, `${whole(small.count / seconds)} messages/s`);

const report = JSON.parse((await connection.receive()).data);
assert.equal(report.digest, createHash('sha256').update(payload).digest('hex'));
assert.equal(report.inOrder, small.count);
show('Arrived', 'the same SHA-256, and every small message in order');
showCounts('Sender', context.stats());
showCounts('Receiver', report.stats);
await context.close();
