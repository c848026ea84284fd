import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { createContext } from 'pindown';
import { MiB, coded, stillPending, transfer, withPair } from '../support/connected.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { withPuppets } from '../support/puppet.js';
import { leakFree, openDescriptors, vmPin } from '../support/resources.js';
import { watchedDestination } from '../support/traffic.js';

const execute = promisify(execFile);
const SIZE = 48 * MiB;

function heldByDevice(pid) {
  const isDevice = (line) => /infiniband|uverbs/.test(line);
  return {
    pinned: vmPin(pid),
    descriptors: openDescriptors(pid).filter(isDevice),
    mappings: readFileSync(`/proc/${pid}/maps`, 'latin1').split('\n').filter(isDevice),
  };
}

function assertHoldsNothing(pid) {
  assert.deepEqual(heldByDevice(pid), { pinned: 0, descriptors: [], mappings: [] });
}

test(
  're-registration',
  leakFree(() =>
    withPuppets(createContext(), async ({ server, puppet }) => {
      const sender = puppet({ memlock: 8 * MiB });
      const connection = await sender.join(server);
      const { into, begun, assertUnfinished } = watchedDestination(SIZE);
      const transferring = Promise.all([connection.receive({ into }), sender.call('send', SIZE, 1)]);
      await begun();
      const before = heldByDevice(sender.pid);
      assert.ok(before.pinned > MiB && before.descriptors.length > 0 && before.mappings.length > 0);

      await sender.call('suspend');
      assertHoldsNothing(sender.pid);
      assertUnfinished();

      await sender.call('setMemlock', 4096);
      await assert.rejects(sender.call('resume'), coded('PIN_LIMIT', { message: /4096 bytes.*ulimit -l/ }));
      assertHoldsNothing(sender.pid);
      assert.ok(await stillPending(transferring));

      // Far less than was pinned before, so what was cached cannot all be registered again.
      await sender.call('setMemlock', MiB);
      await sender.call('resume');
      await transferring;
      assertPattern(into, SIZE, 1);
      await sender.finish();
    }),
  ),
);

test(
  'what was pinned is released by suspend, and registered again on its next use',
  leakFree(() =>
    withPair({}, async ({ near, far, nearContext, farContext }) => {
      const data = pattern(4 * MiB, 2);
      const pin = await nearContext.pin(data);
      await Promise.all([nearContext.suspend(), farContext.suspend()]);
      assertHoldsNothing('self');
      await assert.rejects(nearContext.pin(data), coded('PIN_LIMIT', { message: /resume\(\)/ }));

      await Promise.all([nearContext.resume(), farContext.resume()]);
      assert.equal(nearContext.stats().cache.bytes, 0);
      assertPattern((await transfer(near, far, data)).data, data.length, 2);
      nearContext.evict();
      assert.ok(nearContext.stats().cache.bytes >= data.length);
      pin[Symbol.dispose]();
      nearContext.evict();
      assert.equal(nearContext.stats().cache.bytes, 0);
    }),
  ),
);

/** A recent libuv makes an io_uring wherever the kernel lets it, and criu cannot dump one. */
async function withoutIoUring(body) {
  const setting = '/proc/sys/kernel/io_uring_disabled';
  if (!existsSync(setting)) return body();
  const before = readFileSync(setting);
  writeFileSync(setting, '2');
  try {
    await body();
  } finally {
    writeFileSync(setting, before);
  }
}

test(
  'criu dumps a suspended process in mid-transfer and restores it',
  leakFree(() =>
    withoutIoUring(() =>
      withPuppets(createContext({ peerTimeout: 5000 }), async ({ server }) => {
        const modules =
          'unix_diag inet_diag tcp_diag udp_diag raw_diag af_packet_diag netlink_diag nf_tables';
        await execute('modprobe', ['-a', ...modules.split(' ')]);
        const images = mkdtempSync(join(tmpdir(), 'pindown-criu-'));
        const criu = (...args) => execute('criu', [...args, '--images-dir', images, '--tcp-established']);
        const suspendedFile = join(images, 'suspended');
        const script = join(import.meta.dirname, 'fixtures/checkpointed.js');
        const child = spawn(process.execPath, [script, server.address().port, SIZE, suspendedFile], {
          detached: true,
          stdio: 'ignore',
        });
        const exited = once(child, 'exit');
        try {
          const connection = await server.accept();
          const echoing = transfer(connection, connection, pattern(SIZE, 3));
          while (!existsSync(suspendedFile)) await Promise.race([sleep(20), echoing]);

          await criu('dump', '--tree', String(child.pid), '--network-lock', 'nftables');
          assert.deepEqual(await exited, [null, 'SIGKILL']);
          // The peer waits for longer than its peerTimeout, though the socket answers nothing.
          assert.ok(await stillPending(echoing, 6000));
          await criu('restore', '--restore-detached');
          process.kill(child.pid, 'SIGUSR2');

          assertPattern((await echoing).data, SIZE, 3);
          assert.equal(await connection.closed, undefined);
        } finally {
          child.kill('SIGKILL');
          rmSync(images, { recursive: true });
        }
      }),
    ),
  ),
);
