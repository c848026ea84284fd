import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { cable } from '../support/cable.js';
import {
  address,
  barrier,
  exchange,
  pairTest,
  peerAddress,
  powerOffPeer,
  role,
  untilPoweredOff,
} from '../support/pair.js';

pairTest('the cable loses and carries traffic', async () => {
  const server = createServer((socket) => socket.end(address)).listen(7000);
  await cable.impair('loss 100%');
  assert.equal(await exchange(address), peerAddress);
  const socket = connect(7000, peerAddress);
  while ((await cable.dropped()) === 0);
  await cable.restore();
  assert.equal(String(await once(socket, 'data')), peerAddress);
  await barrier();
  server.close();
});

pairTest('a guest can be powered off', async () => {
  if (role === 'client') await untilPoweredOff();
  await powerOffPeer();
  await assert.rejects(barrier(), /left the test/);
});
