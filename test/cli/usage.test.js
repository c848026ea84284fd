import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { parseAddress } from '../../dist/cli/address.js';
import { OPTIONS, contextOptions } from '../../dist/cli/command-line.js';
import { formatBytes, formatDuration } from '../../dist/cli/terminal/format.js';
import { ProgressDisplay } from '../../dist/cli/terminal/progress.js';
import { Report } from '../../dist/files/report.js';
import {
  MiB,
  assertStatus,
  listen,
  pindownCommand,
  run,
  secret,
  start,
  workspace,
  writeEndlessFile,
  writeFiles,
} from '../support/cli.js';

const flags = ['--transport', 'tcp'];
const noSecret = { env: { PINDOWN_SECRET: undefined } };

test('hosts are names, IPv4, or IPv6 in brackets', () => {
  assert.deepEqual(parseAddress('node-1.example'), { host: 'node-1.example', port: 18520 });
  assert.deepEqual(parseAddress('192.0.2.1:7'), { host: '192.0.2.1', port: 7 });
  assert.deepEqual(parseAddress('[::1]'), { host: '::1', port: 18520 });
  assert.deepEqual(parseAddress('[fe80::1%eth0]:65535'), { host: 'fe80::1%eth0', port: 65535 });
  for (const text of ['', '::1', '[name]', '[::1', ':7', './file'])
    assert.throws(() => parseAddress(text), /brackets/);
  for (const text of ['a:', 'a:0', 'a:65536', 'a:/tmp', 'a:1e3'])
    assert.throws(() => parseAddress(text), /A port is/);
});

test('each fabric flag sets its option, and one that is absent leaves its variable in force', () => {
  const flags = { device: 'mlx5_0,mlx5_1:2', 'gid-index': '3', pkey: '0x8001', 'traffic-class': '106' };
  assert.deepEqual(contextOptions({ ...flags, 'service-level': '5', transport: 'auto' }), {
    ...{ device: ['mlx5_0', 'mlx5_1:2'], gidIndex: 3, pkey: 0x8001 },
    ...{ trafficClass: 106, serviceLevel: 5, transport: 'auto' },
  });
  assert.deepEqual(contextOptions({ json: true }), {});
  assert.throws(() => contextOptions({ device: 'mlx5_0,:' }), /^Error: --device must look like/);
});

test('sizes and times read well at their edges', () => {
  assert.deepEqual([0, 1023, 1024, 1536, MiB - 1].map(formatBytes), [
    '0 B',
    '1023 B',
    '1 KiB',
    '1.5 KiB',
    '1.0 MiB',
  ]);
  assert.deepEqual([0, 59.5, 3723].map(formatDuration), ['0:00', '1:00', '1:02:03']);
});

test('progress is plain lines when there is no terminal', async (t) => {
  t.mock.timers.enable({ apis: ['setInterval'] });
  let now = 0;
  t.mock.method(performance, 'now', () => now);
  const write = t.mock.method(process.stderr, 'write', () => true);
  const report = new Report(assert.fail);
  await new ProgressDisplay().during(report, async () => {
    Object.assign(report, { totals: { files: 0, bytes: 40 * MiB }, currentPath: Buffer.from('a\nb') });
    report.progress.bytes = 10 * MiB;
    t.mock.timers.tick((now = 5000));
  });
  assert.deepEqual(write.mock.calls[0].arguments, ['25%  10 MiB of 40 MiB  2 MiB/s  0:15 left  a\\nb\n']);
});

describe('the command line', { concurrency: 2 }, () => {
  test('--help and --version work, and the manual has every option', async (t) => {
    const { version } = JSON.parse(fs.readFileSync('package.json', 'utf8'));
    assert.equal((await run(t, ['--version'])).stdout, `${version}\n`);
    assert.equal((await run(t, ['doctor', '--version'])).stdout, `${version}\n`);
    assert.match(
      (await run(t, ['--help'])).stdout,
      /sync[^]*receive[^]*send[^]*doctor[^]*bench[^]*Exit status/,
    );
    assert.match((await run(t, ['receive', '-h'])).stdout, /^Usage: pindown receive[^]*--overwrite/);
    const manual = ['cli', 'sync'].map((page) => fs.readFileSync(`docs/${page}.md`, 'utf8')).join();
    for (const name of Object.keys(OPTIONS).filter((each) => each !== 'far-end'))
      assert.ok(manual.includes(`\`--${name}`), name);
  });

  for (const [args, status, message, options] of [
    [[], 2, /No command/],
    [['copy'], 2, /"copy" is not a command/],
    [['receive'], 2, /exactly one folder/],
    [['receive', 'x', '--port', '70000'], 2, /0 to 65535/],
    [['receive', 'x', '--port', '--once'], 2, /--port needs a value/],
    [['receive', 'x', '--once=no'], 2, /takes no value/],
    [['receive', 'x', '--transport', 'udp'], 2, /rdma, auto, tcp/],
    [['receive', 'x', '--secret-file', '/dev/null'], 2, /is empty/],
    [['receive', 'package.json', '--host', '127.0.0.1', '--port', 0, ...flags], 1, /not a directory/],
    [['send', '127.0.0.1:1'], 2, /at least one path/],
    [['send', '127.0.0.1:1', 'lib', '--secret=hunter2'], 2, /^pindown: --secret is not an option/],
    [['send', '127.0.0.1:1', 'lib'], 2, /PINDOWN_SECRET is empty/, { env: { PINDOWN_SECRET: '' } }],
    [['send', '127.0.0.1:1', 'missing'], 1, /"missing": no such file/],
    [['send', '127.0.0.1:1', 'lib/cli', 'dist/cli'], 1, /the same name/],
    [['send', '127.0.0.1:/data', 'lib'], 2, /use "pindown sync"/],
    [['send', '127.0.0.1:1', 'lib', '--service-level', '16'], 2, /--service-level must be .* 0 to 15/],
    [['doctor'], 2, /PINDOWN_GID_INDEX/, { env: { PINDOWN_GID_INDEX: 'first' } }],
    [['bench', '127.0.0.1:1', '--sizes', '1G'], 2, /up to 64 MiB/],
    [['bench', '127.0.0.1:1', '--once'], 2, /for the server/],
  ]) {
    test(`pindown ${args.join(' ')} exits with ${status}`, async (t) => {
      const outcome = await run(t, args, options);
      assertStatus(outcome, status);
      assert.match(outcome.stderr, message);
      assert.equal(outcome.stdout, '');
    });
  }

  test('a port that is taken, or that nobody listens on, is an error, in JSON too', async (t) => {
    const { source, destination } = workspace(t);
    const receiver = await listen(t, ['receive', destination, ...flags]);
    const second = await run(t, [
      'receive',
      destination,
      '--host',
      '127.0.0.1',
      '--port',
      receiver.port,
      ...flags,
    ]);
    assertStatus(second, 1);
    assert.match(second.stderr, /in use/);
    await receiver.kill('SIGINT');
    const sent = await run(t, ['send', '--json', ...flags, receiver.target, source]);
    assertStatus(sent, 1);
    assert.equal(JSON.parse(sent.stdout).error.code, 'ERR_RDMA_CONNECT');
  });

  test('with the default secret file, receive prints a send line that works, over IPv6', async (t) => {
    const { source, destination } = workspace(t);
    writeFiles(source, { file: 'content' });
    const receiver = await listen(t, ['receive', destination, '--once', ...flags], {
      host: '[::1]',
      ...noSecret,
    });
    const [line] = await receiver.until(({ stdout }) =>
      /pindown send .*(?=\nThat end must have the secret in ".*pindown\/secret")/.exec(stdout),
    );
    const script = line.replace('pindown', '"$0" "$1"').replace('PATH...', 'file');
    execFileSync('sh', ['-c', script, ...pindownCommand], {
      cwd: source,
      env: { ...process.env, ...noSecret.env },
    });
    assertStatus(await receiver.exited, 0);
    assert.equal(fs.readFileSync(join(destination, 'file'), 'utf8'), 'content');
  });

  test('a secret file outranks the environment, and a given secret is never printed', async (t) => {
    const { root, source, destination } = workspace(t);
    writeFiles(root, { secret: `${secret}\n` });
    const args = ['receive', destination, '--once', '--secret-file', join(root, 'secret'), ...flags];
    const receiver = await listen(t, args, { env: { PINDOWN_SECRET: 'outranked' } });
    assertStatus(await run(t, ['send', ...flags, `localhost:${receiver.port}`, source]), 0);
    const { stdout, stderr } = await receiver.exited;
    assert.ok(!(stdout + stderr).includes(secret));
  });

  test('a closed pipe does not disturb a copy, and other lost output is a failure', async (t) => {
    const { source, destination } = workspace(t);
    const receiver = await listen(t, ['receive', destination, '--once', ...flags]);
    const sender = start(t, ['send', ...flags, receiver.target, source]);
    for (const { child } of [receiver, sender]) child.stdout.destroy();
    for (const { exited } of [receiver, sender]) {
      const { status, stderr } = await exited;
      assert.deepEqual({ status, stderr }, { status: 0, stderr: '' });
    }
    const full = await run(t, ['--version'], { prefix: ['sh', '-c', 'exec "$@" >/dev/full', 'sh'] });
    assertStatus(full, 1);
    assert.match(full.stderr, /^pindown: .*ENOSPC.*\n$/);
  });

  test('a terminal gets a bar with the rate and the time left', async (t) => {
    const { source, destination } = workspace(t);
    writeEndlessFile(join(source, 'endless'));
    const receiver = await listen(t, ['receive', destination, '--once', ...flags]);
    const prefix = ['bash', '-c', 'exec script -qec "exec ${*@Q}" /dev/null', 'bash'];
    const env = { TERM: 'xterm', SHELL: '/bin/sh' };
    const sender = start(t, ['send', ...flags, receiver.target, source], { prefix, env });
    await sender.until(({ stdout }) => /\[-+\] +0% .* of 1 TiB .*iB\/s +[\d:]+ left/.test(stdout));
    sender.child.stdin.write('\x03');
    assertStatus(await sender.exited, 130);
    await receiver.exited;
  });

  test('bench prints a table, or JSON, and its server goes on', async (t) => {
    const server = await listen(t, ['bench', ...flags], noSecret);
    const args = ['bench', server.target, '--sizes', '0,64,1M', '--seconds', '0.02', ...flags];
    assert.match(
      (await run(t, args, noSecret)).stdout,
      /verified[^]*latency p50[^]*\n +1 MiB .* µs .*iB\/s +\* .*iB\/s\n\* The server's CPU .*\n$/,
    );
    const { verify, results } = JSON.parse((await run(t, [...args, '--json'], noSecret)).stdout);
    assert.deepEqual([verify, results.map(({ size }) => size)], [true, [0, 64, MiB]]);
    for (const { size, latencyMicroseconds, messagesPerSecond, bytesPerSecond } of results) {
      assert.ok(latencyMicroseconds.p50 > 0 && latencyMicroseconds.p99 >= latencyMicroseconds.p50);
      assert.ok(messagesPerSecond > 0 && bytesPerSecond === messagesPerSecond * size);
    }
    await server.until(({ stdout }) => stdout.match(/Served/g)?.length === 2);
    assertStatus(await server.kill('SIGINT'), 0);
  });
});
