// Path choice, on GID tables given as data.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MAX_GIDS, parseMessage } from '../../dist/wire/messages.js';
import { gidOf, offerPorts } from '../../dist/carriers/rdma/offers.js';
import { choosePaths, formatGid } from '../../dist/carriers/rdma/paths.js';

/** `table` maps each index to 'TYPE ADDRESS[/PREFIX]'. */
function device(name, table, attributes) {
  const entries = Object.entries(table).map(([index, entry]) => {
    const [type, cidr] = entry.split(' ');
    const [address] = cidr.split('/');
    return { index: Number(index), type, gid: formatGid(gidOf(address)), address, cidr };
  });
  const port = { number: 1, state: 'active', mtu: 4096, lid: 0, maxMessageSize: 2 ** 30, ...attributes };
  return {
    name,
    ports: [{ ...port, gids: entries }],
    addresses: entries.filter(({ cidr }) => cidr.includes('/')),
  };
}

/** What a host offers, as its peer decodes it. */
function host(devices, socketAddress = '127.0.0.1', settings = {}) {
  const ports = offerPorts(
    devices,
    settings,
    devices.flatMap(({ addresses }) => addresses),
    socketAddress,
  );
  const offer = { type: 'offer', epoch: 0, tries: 0, received: 0, ports, reason: '' };
  return parseMessage(Buffer.from(JSON.stringify(offer))).ports;
}

/** The paths, best first, having checked that both ends agree on them. */
function pathsBetween(dialer, listener) {
  const paths = choosePaths(dialer, listener, 'dialer');
  const mirrored = paths.map((path) => ({ ...path, local: path.remote, remote: path.local }));
  assert.deepEqual(choosePaths(listener, dialer, 'listener'), mirrored);
  return paths;
}

const nameOf = ({ port, gid }) => `${port.device}[${gid.index}]`;
const routes = (...hosts) =>
  pathsBetween(...hosts).map(({ local, remote }) => `${nameOf(local)} ${nameOf(remote)}`);

/** As mlx5 lists them: each address as RoCE v1, then as v2. */
function mlx5(name, ...addresses) {
  return device(
    name,
    addresses.flatMap((address) => [`roce-v1 ${address}`, `roce-v2 ${address}`]),
  );
}

test('an address becomes its GID, however it is written', () => {
  for (const address of ['192.0.2.1', '::ffff:192.0.2.1', '::FFFF:c000:201'])
    assert.equal(gidOf(address), '00000000000000000000ffffc0000201');
  assert.equal(gidOf('fe80::1%eth0'), 'fe800000000000000000000000000001');
  assert.equal(gidOf('::'), '0'.repeat(32));
});

test("link-local plus two IPv4 addresses: the socket's address wins, and then a shared subnet", () => {
  const one = [mlx5('a', 'fe80::1', '192.0.2.1/24', '198.51.100.1/24')];
  const two = [mlx5('b', 'fe80::2', '198.51.100.2/24', '192.0.2.2/24')];
  assert.equal(routes(host(one, '198.51.100.1'), host(two, '::ffff:198.51.100.2'))[0], 'a[5] b[3]');
  assert.deepEqual(routes(host(one), host(two)), [
    ...['a[3] b[5]', 'a[5] b[3]'],
    ...['a[2] b[4]', 'a[4] b[2]'],
    ...['a[3] b[3]', 'a[5] b[5]'],
  ]);
});

test('a table with holes keeps its indexes', () => {
  const one = device('a', { 0: 'roce-v2 fe80::1', 7: 'roce-v2 192.0.2.1/24' });
  const two = device('b', { 4: 'roce-v2 fe80::2', 200: 'roce-v2 192.0.2.2/24' });
  assert.deepEqual(routes(host([one]), host([two])), ['a[7] b[200]']);
});

test('IPv6 only: a global address, else link-local, and never one family with the other', () => {
  const one = host([mlx5('a', 'fe80::1', '2001:db8::1/64')]);
  assert.equal(routes(one, host([mlx5('b', 'fe80::2', '192.0.2.2/24', '2001:db8::2/64')]))[0], 'a[3] b[5]');
  assert.deepEqual(routes(one, host([mlx5('b', 'fe80::2', '192.0.2.2/24')])), ['a[1] b[1]', 'a[0] b[0]']);
  assert.deepEqual(routes(one, host([mlx5('b', '192.0.2.2/24')])), []);
});

test('RoCE v1 pairs only with RoCE v1, and never across a router', () => {
  const old = host([device('a', ['roce-v1 192.0.2.1/24'])], '192.0.2.1');
  assert.deepEqual(routes(old, host([mlx5('b', '192.0.2.2/24')], '192.0.2.2')), ['a[0] b[0]']);
  assert.deepEqual(routes(old, host([mlx5('b', '198.51.100.2/24')])), []);
});

test('InfiniBand goes by LID, before RoCE on a shared subnet, and takes the smaller limits', () => {
  const one = [mlx5('eth', '192.0.2.1/24'), device('ib', ['ib fe80::a'], { lid: 11, mtu: 2048 })];
  const two = [
    mlx5('eth', '192.0.2.2/24'),
    device('ib', ['ib fe80::b'], { lid: 12, maxMessageSize: 2 ** 23 }),
  ];
  const [{ local, remote, mtu, maxMessageSize }] = pathsBetween(host(one), host(two));
  assert.deepEqual([local.port.lid, remote.port.lid, mtu, maxMessageSize], [11, 12, 2048, 2 ** 23]);
  assert.deepEqual(routes(host(one.slice(1)), host(two.slice(0, 1))), []);
});

test('several devices: the rail that both share, and no port that is down', () => {
  const down = device('a0', ['roce-v2 203.0.113.1/24'], { state: 'down' });
  const one = host([down, mlx5('a1', '192.0.2.1/24'), mlx5('a2', '198.51.100.1/24')]);
  const two = host([mlx5('b0', '203.0.113.2/24'), mlx5('b1', '198.51.100.2/24')]);
  assert.equal(routes(one, two)[0], 'a2[1] b1[1]');
  assert.ok(!routes(one, two).join().includes('a0'));
});

test('among InfiniBand ports that look alike, those of one name go first', () => {
  const rails = (suffix) => ['x', 'y'].map((name, rail) => device(name, [`ib fe80::${rail + 1}${suffix}`]));
  assert.deepEqual(routes(host(rails('a')), host(rails('b').reverse())).slice(0, 2), [
    'x[0] x[0]',
    'y[0] y[0]',
  ]);
});

test('device and gidIndex narrow the offer', () => {
  const devices = [mlx5('a', '192.0.2.1/24'), mlx5('b', 'fe80::1', '192.0.2.3/24')];
  const peer = host([mlx5('c', 'fe80::2', '192.0.2.2/24')]);
  assert.deepEqual(routes(host(devices, '192.0.2.1', { devices: [{ name: 'b' }], gidIndex: 1 }), peer), [
    'b[1] c[1]',
  ]);
  assert.deepEqual(host(devices, '192.0.2.1', { devices: [{ name: 'b', port: 2 }] }), []);
});

test("a table too long to offer keeps the socket's address", () => {
  const addresses = Array.from({ length: 100 }, (_, index) => `198.51.100.${index + 1}/32`);
  const [{ gids }] = host([mlx5('a', ...addresses)], '198.51.100.100');
  assert.deepEqual([gids.length, gids[0].index], [MAX_GIDS, 199]);
});
