// Two hosts with four RoCE ports each, all in one subnet. Only one pair has a cable, and its names differ.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { after, before } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { createContext, devices } from 'pindown';
import { OpenDevice } from '../../dist/transport/rdma/device/open-device.js';
import { Probes } from '../../dist/transport/rdma/path/probes.js';
import { MiB } from '../support/connected.js';
import { barrier, exchange, pairTest, role } from '../support/pair.js';
import { converse } from '../support/traffic.js';

const isServer = role === 'server';
const [own, other] = isServer ? [1, 2] : [2, 1];
const UNCABLED = [other, 3, 4];

const run = (lines) => promisify(execFile)('sh', ['-ec', lines]);
const talk = (connection) => converse(connection, [1, MiB], 1000 * own, 1000 * other);

before(async () => {
  // TCP has addresses of its own, so that it gives no hint.
  await run(`ip address add 198.51.100.${own}/32 dev lo
    ip route add 198.51.100.${other} dev eth0 src 198.51.100.${own}
    rdma dev set rxe0 name rail${own}`);
  for (const rail of UNCABLED) {
    await run(`ip link add port${rail} up type veth peer name nobody${rail}
      ip link set nobody${rail} up arp off
      ip address add 192.0.2.${10 * rail + own}/24 dev port${rail} metric ${100 + rail}
      rdma link add rail${rail} type rxe netdev port${rail}`);
  }
  const isReady = ({ ports: [{ state, gids }] }) =>
    state === 'active' && gids.some(({ gid }) => gid.includes('ffff:c000'));
  while (devices().filter(isReady).length < 4) await sleep(20);
});

after(async () => {
  for (const rail of UNCABLED) await run(`rdma link delete rail${rail}; ip link delete port${rail}`);
  await run(`rdma dev set rail${own} name rxe0; ip address del 198.51.100.${own}/32 dev lo`);
});

/** `body` gets a function that makes a connection between the hosts. */
function railTest(name, options, body) {
  pairTest(name, async (t) => {
    const context = createContext(options);
    try {
      const server = isServer ? await context.listen({ port: 0, secret: name }) : undefined;
      const port = await exchange(server?.address().port);
      const open = () =>
        server?.accept({ signal: AbortSignal.timeout(15_000) }) ??
        context.connect({ host: `198.51.100.${other}`, port, secret: name });
      await body(open, t);
      await barrier();
    } finally {
      await context[Symbol.asyncDispose]();
    }
  });
}

railTest('default options find the one pair of 4 × 4 that works, and remember it', {}, async (open, t) => {
  const probes = t.mock.method(Probes.prototype, 'add').mock;
  let [turns, turnsWhileWaiting] = [0, 0];
  const timer = setInterval(() => turns++, 10);
  t.after(() => clearInterval(timer));
  const { connect } = OpenDevice.prototype;
  t.mock.method(OpenDevice.prototype, 'connect', function (...parameters) {
    const [start, connected] = [turns, connect.apply(this, parameters)];
    connected.catch(({ code }) => {
      if (code === 'ETIMEDOUT') turnsWhileWaiting = Math.max(turnsWhileWaiting, turns - start);
    });
    return connected;
  });

  const connections = [await open(), await open(), await open()];
  assert.equal(probes.callCount(), 16);
  assert.ok(turnsWhileWaiting > 2, 'the event loop stood still while the kernel waited for a neighbour');
  for (const connection of connections) {
    assert.equal(connection.info.device, `rail${own}`);
    await talk(connection);
  }
});

railTest(
  "with no pair that works, 'auto' reaches TCP in time",
  { transport: 'auto', device: UNCABLED.map((rail) => `rail${rail}`) },
  async (open, t) => {
    const warnings = t.mock.method(process, 'emitWarning', () => {}).mock;
    const connection = await open();
    assert.equal(connection.info.transport, 'tcp');
    if (!isServer) assert.match(warnings.calls[0].arguments[0], /none of the 9 paths/);
    await talk(connection);
  },
);
