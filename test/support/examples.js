// The examples that are a server and a client.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { startChild } from './child.js';
import { host } from './connected.js';

function isListening(port) {
  const entry = new RegExp(`:${port.toString(16)} 0+:0000 0A`, 'i');
  return ['tcp', 'tcp6'].some((table) => entry.test(readFileSync(`/proc/net/${table}`, 'utf8')));
}

export function exampleCases(transport) {
  const options = { args: [host], env: { PINDOWN_TRANSPORT: transport, SECRET: 'shared' } };

  async function runBoth(t, prefix, port) {
    const server = startChild(`docs/examples/${prefix}server.mjs`, options);
    t.after(() => server.kill());
    while (!isListening(port))
      await Promise.race([sleep(20), server.exited.then(({ stderr }) => assert.fail(stderr))]);
    return { server, client: await startChild(`docs/examples/${prefix}client.mjs`, options).succeeded() };
  }

  test(`${transport}: the README's server and client`, async (t) => {
    const { server } = await runBoth(t, '', 7471);
    assert.equal((await server.succeeded()).stdout, 'listening\n16777216 verified bytes with tag 1\n');
  });

  test(`${transport}: the RPC example survives its timeouts`, async (t) => {
    const { server, client } = await runBoth(t, 'rpc-', 7472);
    assert.equal(client.stdout, "100 timed out\n[ 'ONE', 'TWO' ]\nERR_RDMA_REMOTE: There is no method 7.\n");
    server.kill('SIGINT');
    await server.succeeded();
  });
}
