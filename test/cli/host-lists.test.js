import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { UsageError } from '../../dist/cli/command-line.js';
import { nameOf } from '../../dist/cli/sync/hosts.js';
import { parseRoute } from '../../dist/cli/sync/locations.js';
import { assertStatus, start, workspace } from '../support/cli.js';

const route = (operands, file) =>
  parseRoute(
    operands.map((each) => Buffer.from(each)),
    file,
  );
const hostsOf = async (destination, file) =>
  (await route(['a', destination], file)).hosts.map(nameOf).join(' ');
const refusal = (fault) => (error) =>
  error instanceof UsageError && (assert.match(error.message, fault), true);

function hostsFile(t, content) {
  const path = join(workspace(t).root, 'hosts');
  fs.writeFileSync(path, content);
  return path;
}

test('lists are read as Slurm and pdsh write them', async () => {
  for (const [list, hosts] of Object.entries({
    'a,b,c': 'a b c',
    'a, b': 'a b',
    'n[08-10,15]': 'n08 n09 n10 n15',
    'n[9-11]': 'n9 n10 n11',
    'n[7]': 'n7',
    'r[1-2]-n[1-2].ib,gpu': 'r1-n1.ib r1-n2.ib r2-n1.ib r2-n2.ib gpu',
    '10.0.0.[1-2]': '10.0.0.1 10.0.0.2',
    'n[1-2],n2,n1': 'n1 n2',
    'a,me@b,n[1-2],you@work@c': 'a me@b me@n1 me@n2 you@work@c',
    'me@[::1],[fe80::2%ib0]': 'me@::1 me@fe80::2%ib0',
  })) {
    assert.equal(await hostsOf(`${list}:/x[1]:y`), hosts);
  }
  assert.equal((await route(['a', 'n[1-4096]:/x[1]:y'])).destination.toString(), '/x[1]:y');
});

test('one host, an IPv6 address and a local name are not lists', async () => {
  for (const destination of ['n1:x', '[::1]:x', 'me@[::1]:x', 'a,b', 'n[1-2]', './a,b:x', 'slice[1:2]'])
    assert.equal((await route(['a', destination])).hosts, undefined, destination);
});

test('a bad or absurd list is refused', async () => {
  for (const [list, fault] of Object.entries({
    'n[1-4097]': /4096 hosts/,
    'n[1-999999999999999]-[1-999999999999999]': /4096 hosts/,
    'n[5-1]': /"5-1" is not a number or a rising range/,
    'n[a-c]': /"a-c" is not a number/,
    'n[]': /"" is not a number/,
    'n[1-4': /stray bracket/,
    'n1-4]': /stray bracket/,
    'n[[1-2]]': /stray bracket/,
    '[1-2]n': /stray bracket/,
    'a,,b': /empty/,
    'a,': /empty/,
    'a,b c': /space/,
    'a,-oProxyCommand=x': /not a host/,
    'a,b;c': /not a host/,
  })) {
    await assert.rejects(route(['a', `${list}:x`]), refusal(fault), list);
  }
  await assert.rejects(route(['a,b:x', 'y']), refusal(/Only the destination/));
  await assert.rejects(route(['c:x', 'a,b:y']), refusal(/Only one side/));
  await assert.rejects(route(['-', 'a,b:y']), refusal(/pipe/));
  await assert.rejects(route(['x', 'a:y', 'b:y']), refusal(/write HOST,HOST:PATH/));
});

test('a hosts file is read as launchers and editors write it', async (t) => {
  const lines = [
    '\uFEFF# GPUs',
    '',
    'n1 slots=8 max_slots=8',
    '  n1',
    'n2:4\t# MPICH',
    'me@n[3-4] 2',
    'n5',
    '::1',
    '  ',
  ];
  for (const end of ['\n', '\r\n', '\r'])
    assert.equal(await hostsOf('/x', hostsFile(t, lines.join(end))), 'n1 n2 me@n3 me@n4 n5 ::1');
  assert.equal(await hostsOf('you@:x', hostsFile(t, 'a\nme@b\nc')), 'you@a me@b you@c');
  assert.equal((await route(['a', ':x'], hostsFile(t, 'a'))).destination.toString(), 'x');
});

test('a bad hosts file is refused, with its line', async (t) => {
  for (const [content, fault] of [
    ['a\n\nb c\n', /Line 3 .* has "c" after a host/],
    ['a\nn[1-\n', /Line 2 .* stray bracket/],
    ['[gpus]\na\n', /Line 1/],
    ['a[1-4000]\nb[1-97]', /Line 2 .* 4096 hosts/],
    ['# none\n', /names no host/],
    [Buffer.from('\uFEFFa\n', 'utf16le'), /UTF-8/],
  ]) {
    await assert.rejects(route(['a', 'x'], hostsFile(t, content)), refusal(fault));
  }
  await assert.rejects(route(['a', 'x'], '/dev/zero'), refusal(/not a list of hosts/));
  await assert.rejects(route(['a', 'x'], 'missing'), refusal(/Cannot read --hosts-file: ENOENT/));
  await assert.rejects(route(['a', 'n1:x'], hostsFile(t, 'a')), refusal(/names no host/));
});

test('the hosts can come from standard input, unless something else does', async (t) => {
  const piped = (...flags) => {
    const near = start(t, [
      'sync',
      '--hosts-file',
      '-',
      ...flags,
      '--transport',
      'tcp',
      '-e',
      'false',
      'lib',
      'x',
    ]);
    near.child.stdin.end('a\nb\n');
    return near.exited;
  };
  assert.match((await piped()).stderr, /2 of 2 hosts failed/);
  const twice = await piped('--exclude-from=-');
  assertStatus(twice, 2);
  assert.match(twice.stderr, /read only once/);
});
