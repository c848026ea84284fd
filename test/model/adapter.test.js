// What the model does on every profile: its pace, its losses, and the controls that tests have over it.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { RELAXED_ORDERING, addon } from '../../dist/binding/addon.js';
import { MiB, until } from '../support/connected.js';
import { End, arrives, join, openDevice } from './ends.js';
import { addHost } from './fabric.js';
import { connectX, plain } from './profiles.js';

const SUCCESS = 'IBV_WC_SUCCESS';

function twoEnds(t, { profile = plain(), size, route } = {}) {
  const hosts = [addHost(profile), addHost(profile)];
  const [near, far] = join(...hosts.map((host) => new End(t, host, { size })), route);
  return { near, far, hosts, nearDevice: hosts[0].devices[0], farDevice: hosts[1].devices[0] };
}

test('sends and reads move their bytes, which each device counts', async (t) => {
  const { near, far, nearDevice, farDevice } = twoEnds(t, { size: MiB });
  near.bytes.fill('sent');
  far.receive();
  near.send(MiB);
  assert.deepEqual([await far.completion(), await near.completion()], [SUCCESS, SUCCESS]);
  assert.deepEqual(far.bytes, near.bytes);

  far.bytes.fill('read');
  near.readFrom(far, 1000);
  assert.equal(await near.completion(), SUCCESS);
  assert.equal(near.bytes.toString('latin1', 996, 1004), 'readsent');

  const counts = () =>
    [nearDevice, farDevice].flatMap((each) => [each.observe().bytesOut, each.observe().bytesIn]);
  assert.deepEqual(counts(), [MiB, 1000, 1000, MiB]);
  near.pair.close();
  assert.deepEqual(counts(), [MiB, 1000, 1000, MiB]);
});

test("nothing arrives sooner than the port's rate allows", (t) => {
  const size = 16 * MiB;
  const { near, far } = twoEnds(t, { profile: plain({ gbps: 25 }), size });
  // A receive with no registration fails on arrival, so the time is the wire's and not that of a copy.
  far.receive();
  far.region.deregister();
  const began = performance.now();
  near.send(size);
  while (!far.poll());
  assert.ok(performance.now() - began >= (8 * size) / 25e6);
});

test('a packet for a pair that is not ready is lost, and arrives with a retry', async (t) => {
  const host = addHost(plain());
  const [near, far] = [new End(t, host), new End(t, host)];
  near.aimAt(far, { timeout: 15, retryCount: 7 });
  far.receive();
  const began = performance.now();
  near.send();
  far.aimAt(near);
  assert.equal(await near.completion(), SUCCESS);
  assert.ok(performance.now() - began >= 4.096e-3 * 2 ** 15);
  assert.equal(far.poll(), SUCCESS);
});

test('a sender that sleeps is woken when its retries have run out, and no sooner', async (t) => {
  const { near, far } = twoEnds(t, { route: { timeout: 12, retryCount: 3 } });
  far.pair.close();
  near.queue.arm();
  const began = performance.now();
  near.send();
  let status;
  while (!status) {
    await until(() => near.events.pop() === 'completion');
    near.queue.arm();
    status = near.poll();
  }
  assert.equal(status, 'IBV_WC_RETRY_EXC_ERR');
  assert.ok(performance.now() - began >= 4 * 4.096e-3 * 2 ** 12);
});

test('a cut port tells its own host, and loses packets until it is restored', async (t) => {
  const { near, far, farDevice } = twoEnds(t, { route: { timeout: 14, retryCount: 7 } });
  farDevice.cut();
  await until(() => far.events.length > 0);
  assert.equal(far.device.query().ports[0].state, 'down');
  far.receive();
  near.send();
  await sleep(10);
  assert.deepEqual([near.poll(), far.poll()], [undefined, undefined]);

  farDevice.restore();
  assert.deepEqual([await near.completion(), await far.completion()], [SUCCESS, SUCCESS]);
  await until(() => far.events.length > 1);
  assert.deepEqual([near.events, far.events], [[], ['IBV_EVENT_PORT_ERR', 'IBV_EVENT_PORT_ACTIVE']]);
});

test('a cut in mid-transfer loses the packet that was on the wire', async (t) => {
  const { near, far, nearDevice } = twoEnds(t);
  nearDevice.cut({ afterBytes: 20 });
  const outcomes = [await arrives(near, far), await arrives(near, far), await arrives(near, far)];
  assert.deepEqual(outcomes, [true, true, false]);
  assert.equal(nearDevice.observe().up, false);
  await until(() => near.events.includes('IBV_EVENT_PORT_ERR'));
});

test('a failed device answers EIO on old handles for ever, and can be opened afresh', async (t) => {
  const { near, far, hosts, farDevice } = twoEnds(t);
  farDevice.fail();
  await until(() => far.events.includes('IBV_EVENT_DEVICE_FATAL'));
  assert.deepEqual(addon().deviceNames(), []);

  farDevice.restore();
  assert.throws(() => far.device.query(), { code: 'EIO' });
  assert.throws(() => far.domain.register(Buffer.alloc(8), 0), { code: 'EIO' });
  assert.throws(() => far.makePair(), { code: 'EIO' });
  assert.equal(await arrives(near, far), false);
  assert.equal(await arrives(...join(new End(t, hosts[0]), new End(t, hosts[1]))), true);
});

test("a destroyed pair's completions vanish", async (t) => {
  for (const [destroys, expected] of [
    [false, SUCCESS],
    [true, undefined],
  ]) {
    const { near, far } = twoEnds(t, { profile: connectX() });
    far.receive();
    near.send();
    assert.equal(await near.completion(), SUCCESS);
    if (destroys) far.pair.close();
    assert.equal(far.poll(), expected);
  }
});

test('an idle pair on a crowded queue still gets its packets', async (t) => {
  const { near, far } = twoEnds(t);
  const crowd = Array.from({ length: 50 }, () => far.makePair());
  for (let round = 0; round < 3; round++) {
    for (let poll = 0; poll < 200; poll++) assert.equal(far.poll(), undefined);
    far.receive();
    far.queue.arm();
    near.send();
    await until(() => far.events.pop() === 'completion');
    assert.deepEqual([await far.completion(), await near.completion()], [SUCCESS, SUCCESS]);
  }
  for (const pair of crowd) pair.close();
});

test('a fabric outlasts its table of queue pairs', async (t) => {
  const { near, far, hosts } = twoEnds(t);
  assert.equal(await arrives(near, far), true);
  const tableSize = 16_384;
  const used = [near, far].map(({ pair }) => pair.number);
  for (const { pair } of [near, far]) pair.close();
  for (let made = 2; made < tableSize; made++) near.makePair({ sendDepth: 1, receiveDepth: 1 }).close();

  const again = join(new End(t, hosts[0]), new End(t, hosts[1]));
  assert.ok(again.some(({ pair }) => used.includes(pair.number - tableSize)));
  again[1].receive();
  assert.equal(again[1].poll(), undefined);
  assert.equal(await arrives(...again), true);
});

test('a device shows what is registered, and with which flags', (t) => {
  const host = addHost(plain());
  const domain = new (addon().ProtectionDomain)(openDevice(t, host));
  const region = domain.register(Buffer.alloc(5000), 1 | RELAXED_ORDERING);
  const seen = () => host.devices[0].observe().regions.map(({ length, access }) => ({ length, access }));
  assert.deepEqual(seen(), [{ length: 5000, access: ['localWrite', 'relaxedOrdering'] }]);
  region.close();
  domain.close();
  assert.deepEqual(seen(), []);
  assert.equal(host.devices[0].observe().registrations, 1);
});
