// What a connection shows of itself.
import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { MiB, coded, host, transfer, until } from '../support/connected.js';
import { pattern } from '../support/pattern.js';

export function observingCases(pairTest) {
  pairTest(
    'stats say what a connection waits for',
    { maxUnreceived: 1000 },
    async ({ near, far, nearContext }) => {
      await transfer(near, far, pattern(10));
      const { pinnedBytes, ...idle } = near.stats();
      assert.equal(pinnedBytes > 0, near.info.transport === 'rdma');
      assert.deepEqual(idle, {
        state: 'open',
        pending: { sends: 0, receives: 0, requests: 0, reads: 0 },
        unreceived: { messages: 0, bytes: 0 },
        messages: { sent: 1, received: 0 },
        requests: { sent: 0, served: 0, failed: 0 },
        reads: { calls: 0, bytes: 0 },
        bytes: { sent: 10, received: 0 },
        reconnects: 0,
      });

      const work = [near.send(pattern(MiB), { tag: 1 }), near.send(pattern(900)), near.send(pattern(5))];
      await until(() => far.stats().unreceived.messages === 2);
      assert.deepEqual(far.stats().unreceived, { messages: 2, bytes: MiB + 900 });
      assert.deepEqual([near.stats().sendsWaitFor, near.stats().pending.sends], ['receive', 2]);
      await Promise.all([far.receive(), far.receive(), far.receive(), ...work]);
      await until(() => far.stats().pending.receives === 0);

      const blocked = [2000, 5].map((size) => near.send(pattern(size)));
      assert.equal(near.stats().sendsWaitFor, 'window');
      await nearContext.suspend();
      assert.deepEqual([near.stats().state, near.stats().sendsWaitFor], ['suspended', 'link']);
      await nearContext.resume();
      assert.equal(near.stats().state, 'recovering');
      await Promise.all([far.receive(), far.receive(), ...blocked]);
      assert.deepEqual(far.stats().messages, { sent: 0, received: 6 });

      const closed = near.close();
      assert.equal(near.stats().state, 'closing');
      await closed;
      assert.deepEqual([near.stats().state, near.stats().pinnedBytes], ['closed', 0]);
    },
  );

  pairTest(
    'diagnostics channels tell of connects, refusals and closes',
    async ({ near, nearContext, farContext }, t) => {
      const events = [];
      for (const name of ['connect', 'refuse', 'link-up', 'close']) {
        const listener = ({ remoteAddress, device, error }) =>
          events.push([name, remoteAddress, device, error?.code]);
        subscribe(`pindown:${name}`, listener);
        t.after(() => unsubscribe(`pindown:${name}`, listener));
      }
      const server = await farContext.listen({ host, port: 0, secret: 'right' });
      const dial = (secret) => nearContext.connect({ host, port: server.address().port, secret });
      await assert.rejects(dial('wrong'), coded('AUTH'));
      assert.deepEqual(events.splice(0), [['refuse', host, undefined, 'ERR_RDMA_AUTH']]);
      const [dialed, accepted] = await Promise.all([dial('right'), server.accept()]);
      dialed.destroy();
      await accepted.closed;
      const seen = events.map(([name, address, , code]) => `${name} ${address} ${code}`).sort();
      assert.deepEqual(seen, [
        `close ${host} ERR_RDMA_CLOSED`,
        `close ${host} ERR_RDMA_PEER_LOST`,
        ...['connect', 'connect', 'link-up', 'link-up'].map((name) => `${name} ${host} undefined`),
      ]);
      for (const [, , device] of events) assert.equal(device === undefined, near.info.transport === 'tcp');
    },
  );
}
