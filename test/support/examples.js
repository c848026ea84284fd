// The examples that are a server and a client.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { temporaryFolder } from '../../scripts/shell.js';
import { startChild } from './child.js';
import { assertStatus, run, start } from './cli.js';
import { host } from './connected.js';

// Connecting to find out would use up a server's one client.
export function isListening(port) {
  const entry = new RegExp(`:${port.toString(16)} 0+:0000 0A`, 'i');
  return ['tcp', 'tcp6'].some((table) => entry.test(readFileSync(`/proc/net/${table}`, 'utf8')));
}

/** Starts a server and, once it listens on `port`, runs its client to the end. Each is the arguments of `startChild`. */
export async function serverAndClient(t, port, serverArguments, clientArguments) {
  const server = startChild(...serverArguments);
  t.after(() => server.kill());
  while (!isListening(port))
    await Promise.race([sleep(20), server.exited.then(({ stderr }) => assert.fail(stderr))]);
  return { server, client: await startChild(...clientArguments).succeeded() };
}

/** No secret is typed. */
const sharedHome = () => ({ HOME: temporaryFolder(), XDG_CONFIG_HOME: undefined, PINDOWN_SECRET: undefined });

export function exampleCases(transport, { folder = 'docs/examples', env = sharedHome() } = {}) {
  const options = { args: [host], env: { PINDOWN_TRANSPORT: transport, ...env } };

  const runBoth = (t, prefix, port) =>
    serverAndClient(
      t,
      port,
      [`${folder}/${prefix}server.mjs`, options],
      [`${folder}/${prefix}client.mjs`, options],
    );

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

export function safetensorsCase({ folder = 'docs/examples', env } = {}) {
  const example = (name) => ({ command: [process.execPath, `${folder}/safetensors-${name}.mjs`], env });

  test('the safetensors examples serve rows of a tensor by name', async (t) => {
    const embedding = Float32Array.from({ length: 100 * 3000 }, (_, index) => index);
    const header = Buffer.from(
      JSON.stringify({
        __metadata__: { format: 'pt' },
        mask: { dtype: 'U8', shape: [3], data_offsets: [0, 3] },
        embedding: { dtype: 'F32', shape: [100, 3000], data_offsets: [3, 3 + embedding.byteLength] },
      }),
    );
    const length = Buffer.alloc(8);
    length.writeBigUInt64LE(BigInt(header.length));
    const path = join(temporaryFolder(), 'model.safetensors');
    writeFileSync(path, Buffer.concat([length, header, Buffer.of(1, 0, 1), Buffer.from(embedding.buffer)]));

    const server = start(t, [path, 0, '127.0.0.1'], example('server'));
    const [, port] = await server.until(({ stdout }) => /port (\d+)/.exec(stdout));
    const client = await run(t, ['127.0.0.1', port, 'embedding', 99, 1], example('client'));
    assertStatus(client, 0);
    assert.equal(
      client.stdout,
      'embedding: F32 [100,3000], read one-sided\nrow 99 begins 297000 297001 297002\nrow 1 begins 3000 3001 3002\n',
    );
    assertStatus(await server.kill('SIGINT'), 0);
  });
}
