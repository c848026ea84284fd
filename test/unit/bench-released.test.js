import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertStatus, listen, run } from '../support/cli.js';
import { releasedCli } from '../support/released.js';

const released = { command: [process.execPath, releasedCli] };
const flags = ['--transport', 'tcp'];

for (const role of ['server', 'client']) {
  test(`bench measures with the released ${role}, and leaves reads out`, async (t) => {
    const options = { [role]: released };
    const server = await listen(t, ['bench', '--once', ...flags], options.server);
    const args = ['bench', server.target, '--json', '--sizes', '64', '--seconds', '0.01', ...flags];
    const client = await run(t, args, options.client);
    assertStatus(client, 0);
    assertStatus(await server.exited, 0);
    const [{ bytesPerSecond, reads }] = JSON.parse(client.stdout).results;
    assert.deepEqual([bytesPerSecond > 0, reads], [true, undefined]);
  });
}
