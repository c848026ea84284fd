// Connections between two hosts, over a cable that misbehaves.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { createContext, devices } from 'pindown';
import { cable } from '../support/cable.js';
import { KiB, MiB, coded } from '../support/connected.js';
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
import { leakFree } from '../support/resources.js';
import { converse, mixedSizes } from '../support/traffic.js';

const isServer = role === 'server';
const [own, other] = isServer ? [1, 2] : [2, 1];
/** Emulated hosts can stall, so a deadline is checked this loosely. */
const SLACK = 10_000;

const run = (line) => promisify(execFile)('sh', ['-ec', line]);
const talk = (connection, sizes) => converse(connection, sizes, 1000 * own, 1000 * other);
const gids = () => devices().find(({ name }) => name === 'rxe0').ports[0].gids;
const ipv4Gid = () => gids().find(({ gid }) => gid.endsWith(`ffff:c000:020${own}`));

async function eventually(condition) {
  while (!condition()) await sleep(20);
}

/** Like `pairTest`. `body` gets `open(options, host)`, which joins the hosts, and `undo(line)`, for afterwards. */
function networkTest(name, body) {
  pairTest(
    name,
    leakFree(async () => {
      const [contexts, undoings] = [[], []];
      async function listen(options) {
        const context = createContext(options);
        contexts.push(context);
        const server = isServer ? await context.listen({ port: 0, secret: name }) : undefined;
        const port = await exchange(server?.address().port);
        const dial = (host = peerAddress) => context.connect({ host, port, secret: name, timeout: 30_000 });
        return { context, server, dial };
      }
      async function open(options, host) {
        const { context, server, dial } = await listen(options);
        return { context, connection: await (server?.accept() ?? dial(host)) };
      }
      try {
        await body({ listen, open, undo: (line) => undoings.unshift(line) });
      } finally {
        await Promise.all(contexts.map((context) => context[Symbol.asyncDispose]()));
        for (const line of undoings) await run(line);
      }
    }),
  );
}

async function closeCleanly(connection) {
  await barrier();
  await connection.close();
  assert.equal(await connection.closed, undefined);
}

/** Runs `outage` on the server once traffic is flowing, and sees the traffic through. */
async function talkThrough({ context, connection }, outage) {
  const sizes = mixedSizes(8);
  const traffic = talk(connection, sizes);
  if (isServer) {
    await Promise.race([traffic, eventually(() => context.stats().messages.rendezvous > 0)]);
    await Promise.race([traffic.then(() => assert.fail('the traffic ended before the outage')), outage()]);
  }
  await traffic;
  assert.ok(context.stats().reconnects > 0, 'no queue pair failed');
  assert.equal(context.stats().messages.received, sizes.length);
  await closeCleanly(connection);
}

/** Idle and busy connections over both transports. Each has work pending that only the peer's loss can end. */
async function openDoomed(open, peerTimeout) {
  const doomed = [];
  for (const transport of ['rdma', 'tcp']) {
    for (const busy of [false, true])
      doomed.push({ busy, ...(await open({ transport, peerTimeout, maxMessageSize: MiB })) });
  }
  for (const each of doomed) {
    const { connection, busy } = each;
    const [data, into] = [Buffer.alloc(MiB), Buffer.alloc(MiB)];
    const forEver = async (step) => {
      for (;;) await step();
    };
    // A peer that is sending too would take in a smaller one ahead of its receive.
    const tooLarge = Buffer.alloc(MiB + 1);
    const work = [connection.receive({ tag: 1 }), connection.send(tooLarge, { tag: 2 }), connection.flush()];
    if (busy)
      work.push(
        forEver(() => connection.send(data)),
        forEver(() => connection.receive({ tag: 0, into })),
      );
    each.outcomes = Promise.allSettled(work);
  }
  await eventually(() => doomed.every(({ busy, context }) => !busy || context.stats().messages.received > 0));
  await barrier();
  return doomed;
}

async function assertAllLost(doomed, peerTimeout) {
  const began = performance.now();
  for (const { connection, outcomes } of doomed) {
    const error = await connection.closed;
    assert.equal(error.code, 'ERR_RDMA_PEER_LOST');
    assert.ok(error.message.includes(peerAddress), error.message);
    assert.match(error.message, connection.info.transport === 'rdma' ? /over rxe0.*IBV_WC_/ : /over TCP/);
    for (const { reason } of await outcomes) assert.equal(reason, error);
  }
  assert.ok(performance.now() - began < peerTimeout + SLACK);
}

networkTest(
  '0 bytes to 256 MiB arrive in order, both ways at once, from unaligned views',
  async ({ open }) => {
    const { context, connection } = await open();
    assert.deepEqual([connection.info.transport, connection.info.mtu], ['rdma', 4096]);
    const edges = [4 * KiB, 32 * KiB, MiB].flatMap((size) => [size - 1, size, size + 1]);
    await talk(connection, [0, 1, ...edges, 8 * MiB + 1, 256 * MiB, 0, 7]);
    assert.equal(context.stats().verification.mismatches, 0);
    await closeCleanly(connection);
  },
);

networkTest('every message arrives once through 1% loss', async ({ open }) => {
  const { connection } = await open();
  await cable.impair('loss 1%');
  let dropped = 0;
  do {
    await talk(connection, mixedSizes(2, MiB));
    dropped = await cable.dropped();
  } while (Math.min(dropped, await exchange(dropped)) < 3);
  await closeCleanly(connection);
});

networkTest('every message arrives once through 20 s of total loss', async ({ open }) => {
  const idle = await open({ peerTimeout: 60_000 });
  await talkThrough(await open({ peerTimeout: 60_000 }), async () => {
    await cable.impair('loss 100%');
    await sleep(20_000);
    assert.ok((await cable.dropped()) > 0);
    await cable.restore();
  });
  await talk(idle.connection, [1, MiB]);
  await closeCleanly(idle.connection);
});

networkTest(
  'a transfer finishes after the link goes down and up, with its GID moved',
  async ({ open, undo }) => {
    await talkThrough(await open({ peerTimeout: 60_000 }), async () => {
      const { index } = ipv4Gid();
      await cable.down();
      await run(`ip address del ${address}/24 dev eth0`);
      await eventually(() => ipv4Gid() === undefined);
      // Other addresses take the lowest free indexes, the old one among them.
      for (const decoy of ['203.0.113.1/32', '203.0.113.2/32']) {
        await run(`ip address add ${decoy} dev eth0`);
        undo(`ip address del ${decoy} dev eth0`);
      }
      await run(`ip address add ${address}/24 dev eth0`);
      await cable.up();
      await eventually(ipv4Gid);
      assert.notEqual(ipv4Gid().index, index);
    });
  },
);

networkTest('an end may resume long before a peer that is still checkpointed', async ({ open }) => {
  const { context, connection } = await open({ peerTimeout: 4000 });
  await context.suspend();
  await barrier();
  if (isServer) {
    await sleep(500);
    // Like the network lock of a checkpoint, this leaves the word of the resume to TCP's retransmissions.
    await cable.impair('loss 100%');
    await context.resume();
    await sleep(8000);
    assert.ok((await cable.dropped()) > 0);
    await cable.restore();
  }
  await barrier();
  await context.resume();
  await talk(connection, [1, MiB]);
  await closeCleanly(connection);
});

networkTest('unequal MTUs give the smaller', async ({ open }) => {
  if (isServer) await cable.setMtu(1500);
  await eventually(() => devices()[0].ports[0].mtu === (isServer ? 1024 : 4096));
  const { connection } = await open();
  assert.equal(connection.info.mtu, 1024);
  await talk(connection, mixedSizes(1, MiB));
  await closeCleanly(connection);
});

networkTest(
  "a path that drops large packets gives CONNECT, naming the MTU, or TCP with 'auto'",
  async ({ listen, open }) => {
    // A token bucket drops every packet that is larger than itself.
    if (isServer) await run('tc qdisc replace dev eth0 root tbf rate 1gbit burst 2000 limit 100000');
    const { server, dial } = await listen();
    if (!isServer) await assert.rejects(dial(), coded('CONNECT', { message: /MTU, 4096 bytes/ }));
    await barrier();
    if (isServer) {
      assert.ok((await cable.dropped()) > 0);
      await assert.rejects(server.accept({ signal: AbortSignal.timeout(100) }), { name: 'TimeoutError' });
    }
    const [[warning], { connection }] = await Promise.all([
      once(process, 'warning'),
      open({ transport: 'auto' }),
    ]);
    assert.equal(connection.info.transport, 'tcp');
    assert.match(warning.message, /MTU, 4096 bytes/);
    await closeCleanly(connection);
  },
);

networkTest('hosts with IPv6 only', async ({ open, undo }) => {
  undo(`ip address del 2001:db8::${own}/64 dev eth0; ip address add ${address}/24 dev eth0`);
  await run(`ip address add 2001:db8::${own}/64 dev eth0 nodad; ip address del ${address}/24 dev eth0`);
  await eventually(() => ipv4Gid() === undefined && gids().some(({ gid }) => gid.startsWith('2001')));
  const { connection } = await open({}, `2001:db8::${other}`);
  assert.deepEqual(
    [connection.info.transport, connection.info.remoteAddress],
    ['rdma', `2001:db8::${other}`],
  );
  await talk(connection, mixedSizes(1, MiB));
  await closeCleanly(connection);
});

networkTest(
  'with TCP on another network, and a device that leads nowhere, the right one is found',
  async ({ open, undo }) => {
    undo(`rdma link delete dead0; ip link delete dead; ip address del 198.51.100.${own}/32 dev lo`);
    await run(`
    ip address add 198.51.100.${own}/32 dev lo
    ip route add 198.51.100.${other} dev eth0 src 198.51.100.${own}
    ip link add dead up type dummy
    ip address add 203.0.113.${own}/24 dev dead
    rdma link add dead0 type rxe netdev dead`);
    await eventually(() => devices().length === 2 && ipv4Gid());
    const { connection } = await open({}, `198.51.100.${other}`);
    assert.equal(connection.info.device, 'rxe0');
    assert.ok(connection.info.remoteAddress.endsWith(`198.51.100.${other}`));
    await talk(connection, mixedSizes(1, MiB));
    await closeCleanly(connection);
  },
);

networkTest('a cut for good rejects everything pending in time, idle and busy', async ({ open }) => {
  // Long enough for a busy queue pair to use up its retries first.
  const peerTimeout = 15_000;
  const doomed = await openDoomed(open, peerTimeout);
  await cable.impair('loss 100%');
  await assertAllLost(doomed, peerTimeout);
  const { message } = await doomed[1].connection.closed;
  assert.match(message + (await exchange(message)), /IBV_WC_RETRY_EXC_ERR/);
});

networkTest('a killed guest rejects everything pending in time, idle and busy', async ({ open }) => {
  const peerTimeout = 6000;
  const doomed = await openDoomed(open, peerTimeout);
  if (!isServer) await untilPoweredOff();
  await powerOffPeer();
  await assertAllLost(doomed, peerTimeout);
});
