import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { assertStatus, run, start } from '../support/cli.js';

const example = (name) => ({ command: [process.execPath, `docs/examples/safetensors-${name}.mjs`] });

test('the safetensors examples serve rows of a tensor by name', async (t) => {
  const folder = mkdtempSync(join(tmpdir(), 'pindown-'));
  t.after(() => rmSync(folder, { recursive: true }));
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
  const path = join(folder, 'model.safetensors');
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
