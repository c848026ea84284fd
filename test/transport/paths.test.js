// Path choice, on GID tables given as data.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { readSettings } from '../../dist/api/options.js';
import { MAX_GIDS, offeredPort } from '../../dist/wire/ports.js';
import { gidOf, offerPorts } from '../../dist/transport/rdma/path/offers.js';
import { PathPicker } from '../../dist/transport/rdma/path/path-picker.js';
import {
  allPaths,
  findPath,
  formatGid,
  goesByLid,
  nameOfPath,
  rankPaths,
} from '../../dist/transport/rdma/path/paths.js';

/** `table` maps each index to 'TYPE ADDRESS[/PREFIX]'. An address with a prefix is one of this namespace's. */
function device(name, table, { far = false, ...attributes } = {}) {
  const entries = Object.entries(table).map(([index, entry]) => {
    const [type, cidr] = entry.split(' ');
    const [address] = cidr.split('/');
    return { index: Number(index), type, gid: formatGid(gidOf(address)), address, cidr };
  });
  const port = { number: 1, state: 'active', mtu: 4096, lid: 0, maxMessageSize: 2 ** 30, partitions: [] };
  return {
    name,
    transport: 'ib',
    far,
    ports: [{ ...port, speedCode: 32, widthCode: 2, needsGlobalRoute: false, ...attributes, gids: entries }],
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
  return JSON.parse(JSON.stringify(ports)).map((port) => offeredPort(port, 'port'));
}

const ranked = (dialer, listener) => rankPaths(allPaths(dialer, listener, 'dialer'));
const nameOf = ({ port, gid }) => `${port.device}[${gid.index}]`;
const routeOf = ({ local, remote }) => `${nameOf(local)} ${nameOf(remote)}`;
const routes = (...hosts) => ranked(...hosts).map(routeOf);
const best = (...hosts) => routes(...hosts)[0];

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
  const [{ local, remote, mtu, maxMessageSize }] = ranked(host(one), host(two));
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
  assert.deepEqual(routes(host(devices, '192.0.2.1', readSettings({ device: 'b', gidIndex: 1 })), peer), [
    'b[1] c[1]',
  ]);
  assert.deepEqual(host(devices, '192.0.2.1', readSettings({ device: 'b:2' })), []);
  const offered = (device) => host(devices, '192.0.2.1', readSettings({ device })).map((port) => port.device);
  assert.deepEqual(['^a', '^=a:1', '^a:2', '^a, b', ['^a', '^b'], '=b'].map(offered), [
    ['b'],
    ['b'],
    ['a', 'b'],
    [],
    [],
    ['b'],
  ]);
});

test("a table too long to offer keeps the socket's address", () => {
  const addresses = Array.from({ length: 100 }, (_, index) => `198.51.100.${index + 1}/32`);
  const [{ gids }] = host([mlx5('a', ...addresses)], '198.51.100.100');
  assert.deepEqual([gids.length, gids[0].index], [MAX_GIDS, 199]);
});

test('the listener finds every path that the dialer can name, with the same limits', () => {
  const addresses = ['192.0.2.1', '192.0.2.2', '198.51.100.1', 'fe80::1', 'fe80::2', '2001:db8::1', 'fe80::'];
  const entry = fc.tuple(
    fc.constantFrom('ib ', 'roce-v1 ', 'roce-v2 '),
    fc.constantFrom(...addresses),
    fc.constantFrom('', '/24', '/32'),
  );
  const attributes = fc.record({
    far: fc.boolean(),
    mtu: fc.constantFrom(1024, 4096),
    speedCode: fc.constantFrom(32, 128),
    partitions: fc.constantFrom([], [{ index: 0, key: 0x7fff }]),
  });
  const side = fc.tuple(
    fc.array(fc.tuple(fc.array(entry, { maxLength: 4 }), attributes), { minLength: 1, maxLength: 4 }),
    fc.constantFrom(...addresses),
  );
  const devicesOf = (list) =>
    list.map(([entries, more], at) =>
      device(
        `d${at}`,
        entries.map((each) => each.join('')),
        more,
      ),
    );
  const summary = (path, near, far) => [path[near], path[far], path.mtu, path.maxMessageSize];
  let longest = 0;
  fc.assert(
    fc.property(side, side, ([ours, ourSocket], [theirs, theirSocket]) => {
      const own = { ports: host(devicesOf(ours), ourSocket) };
      const peer = { ports: host(devicesOf(theirs), theirSocket) };
      const [here, there] = [ranked(own.ports, peer.ports), allPaths(peer.ports, own.ports, 'listener')];
      assert.equal(here.length, there.length);
      for (const path of here) {
        const found = findPath(there, nameOfPath(path, { own, peer }), { own: peer, peer: own });
        assert.deepEqual(summary(found, 'remote', 'local'), summary(path, 'local', 'remote'));
      }
      longest = Math.max(longest, here.length);
    }),
    { seed: 1, numRuns: 500 },
  );
  assert.ok(longest > 8);
});

test('a faster port beats the one that carries TCP, and a near one beats a far one, but not a faster', () => {
  const server = (end, fastIsFar, nearSpeed) =>
    host(
      [
        device('front', [`roce-v2 192.0.2.${end}/24`]),
        device('far', [`roce-v2 198.51.100.${end}/24`], { speedCode: 128, far: fastIsFar }),
        device('near', [`roce-v2 203.0.113.${end}/24`], { speedCode: nearSpeed }),
      ],
      `192.0.2.${end}`,
    );
  assert.equal(best(server(1, true, 128), server(2, false, 128)), 'near[0] near[0]');
  assert.equal(best(server(1, false, 128), server(2, true, 128)), 'near[0] near[0]');
  assert.equal(best(server(1, true, 64), server(2, true, 64)), 'far[0] far[0]');
});

test("an address of this namespace beats a neighbour's, even one on the peer's subnet", () => {
  const pod = host([device('a', ['roce-v2 192.0.2.7', 'roce-v2 198.51.100.1/24'])]);
  const peer = host([device('b', ['roce-v2 192.0.2.2/24'])]);
  assert.deepEqual(ranked(pod, peer).map(routeOf), ['a[1] b[0]', 'a[0] b[0]']);
});

test('a partition needs a full member, and both ends choose the same one', () => {
  const member = (...keys) =>
    host([device('a', ['ib fe80::1'], { partitions: keys.map((key, index) => ({ index, key })) })]);
  const indexes = (one, other) =>
    [allPaths(one, other, 'dialer'), allPaths(other, one, 'listener')].map(([path]) => path?.partitionIndex);
  assert.deepEqual(indexes(member(0x7fff, 0x8012), member(0x8012, 0x7fff)), [1, 0]);
  assert.deepEqual(indexes(member(0x7fff, 0x8012), member(0xffff, 0x8003, 0x8012)), [1, 2]);
  assert.deepEqual(indexes(member(0x8005, 0x7fff), member(0xffff)), [1, 0]);
  assert.deepEqual(indexes(member(0x8001, 0x8002), member(0x8002, 0x8001)), [1, 0]);
  assert.deepEqual(indexes(member(0x7fff, 0x8001), member(0x7fff, 0x8002)), [undefined, undefined]);
});

test('InfiniBand goes by LID unless either end needs a global route header', () => {
  const end = (needsGlobalRoute) => host([device('a', ['ib fe80::1'], { needsGlobalRoute })]);
  const byLid = (one, other) => goesByLid(ranked(end(one), end(other))[0]);
  assert.deepEqual([byLid(false, false), byLid(true, false), byLid(false, true)], [true, false, false]);
});

test('a port with no message size is usable, and one that the peer could not parse is left out', () => {
  const odd = [{ maxMessageSize: 0 }, { maxMessageSize: 100 }, { mtu: 128 }, {}];
  const offer = host(odd.map((attributes, at) => device(`d${at}`, ['ib fe80::1'], attributes)));
  assert.deepEqual(
    offer.map((port) => port.device),
    ['d0', 'd3'],
  );
  assert.equal(ranked(offer, offer.slice(0, 1))[0].maxMessageSize, 2 ** 20);
});

test('a failed path is passed over for a minute', (t) => {
  let now = 0;
  t.mock.method(performance, 'now', () => now);
  const end = (last) =>
    host([device('x', [`ib fe80::1${last}`], { speedCode: 128 }), mlx5('y', `192.0.2.${last}/24`)]);
  const paths = ranked(end(1), end(2));
  const picker = new PathPicker(() => false);
  picker.record(picker.pick(paths), false);
  assert.equal(routeOf(picker.pick(paths)), 'y[1] y[1]');
  assert.equal(routeOf(picker.pick(ranked(end(1), end(3)))), 'x[0] x[0]');
  now = 60_000;
  assert.equal(routeOf(picker.pick(paths)), 'x[0] x[0]');
});
