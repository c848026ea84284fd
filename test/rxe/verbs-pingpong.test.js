import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { Device } from 'pindown/verbs';
import { isListening } from '../support/examples.js';

const stock = ['ibv_rc_pingpong'];
const example = [process.execPath, 'docs/examples/rc-pingpong.mjs'];
const run = ([program, ...args], ...more) => promisify(execFile)(program, [...args, ...more.map(String)]);

function deviceArguments() {
  const device = new Device();
  const [{ gids }] = device.query().ports;
  device.close();
  const { index } = gids.findLast(({ gid }) => gid.includes(':ffff:')) ?? gids[0];
  return ['-d', device.name, '-g', index];
}

for (const [role, server, client, port] of [
  ['server', example, stock, 18601],
  ['client', stock, example, 18602],
]) {
  test(`rc-pingpong.mjs is a ${role} for ibv_rc_pingpong`, async () => {
    const common = [...deviceArguments(), '-s', 5000, '-n', 50, '-p', port];
    const serving = run(server, ...common);
    while (!isListening(port)) await Promise.race([serving, sleep(100)]);
    const outputs = await Promise.all([serving, run(client, ...common, '127.0.0.1')]);
    for (const { stdout } of outputs) assert.match(stdout, /^500000 bytes in /m);
  });
}
