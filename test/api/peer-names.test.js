// Every error that concerns a peer says which.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MiB, coded, host, until } from '../support/connected.js';
import { listening, tcpContext } from '../support/strangers.js';

const large = Buffer.alloc(MiB);

async function dialledByName(t) {
  const { context, server, port } = await listening(t);
  const near = await tcpContext(t).connect({ host: 'localhost', port });
  const far = await server.accept();
  const peer = `localhost:${port}`;
  const rejects = (promise, code, more) => assert.rejects(promise, coded(code, { peer, ...more }));
  return { near, far, farContext: context, peer, rejects };
}

test('the errors of a living connection name the peer as it was dialled', async (t) => {
  const { near, far, farContext, rejects } = await dialledByName(t);
  const discarded = rejects(near.send(large), 'CANCELLED');
  await until(() => far.discard());
  await discarded;

  await far.send(Buffer.alloc(2));
  await rejects(near.receive({ into: Buffer.alloc(1) }), 'TOO_LARGE');

  void far.serve(() => assert.fail('no')).catch(() => {});
  await rejects(near.request(Buffer.alloc(1)), 'REMOTE');

  await rejects(near.open('bytes'), 'NOT_EXPOSED');
  const exposure = await farContext.expose('bytes', large);
  const remote = await near.open('bytes');
  await exposure.close();
  await rejects(remote.read([{ offset: 0, into: Buffer.alloc(1) }]), 'NOT_EXPOSED');
});

test('so do those of a closed one', async (t) => {
  const { near, far, peer, rejects } = await dialledByName(t);
  await Promise.all([rejects(near.send(large), 'CLOSED'), far.close()]);
  await rejects(near.receive(), 'CLOSED', { message: new RegExp(`with ${peer} was closed by the peer`) });
  await rejects(near.request(large), 'CLOSED', { retryable: true });
  await assert.rejects(far.receive(), coded('CLOSED', { peer: `${host}:${far.info.remotePort}` }));
});

test('and of a lost one', async (t) => {
  const { near, far, peer, rejects } = await dialledByName(t);
  far.destroy();
  await rejects(near.receive(), 'PEER_LOST', { message: new RegExp(`^Lost the peer ${peer}, `) });
});
