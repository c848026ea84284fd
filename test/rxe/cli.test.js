import assert from 'node:assert/strict';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { devices } from 'pindown';
import { underMemlock } from '../support/child.js';
import {
  MiB,
  assertSameTree,
  assertStatus,
  copy,
  listen,
  run,
  workspace,
  writeFiles,
  writeSmallFiles,
} from '../support/cli.js';
import { pattern } from '../support/pattern.js';

/** A command prefix that runs `script` with mounts of its own. The script runs the command as "$@". */
const withMounts = (script) => ['unshare', '--map-root-user', '--mount', 'sh', '-c', script, 'sh'];

async function doctor(t, prefix, flags = []) {
  const outcome = await run(t, ['doctor', '--json', ...flags], { prefix });
  const { ok, findings } = JSON.parse(outcome.stdout);
  assertStatus(outcome, ok ? 0 : 1);
  return { ok, ...Object.fromEntries(findings.map((finding) => [finding.check, finding])) };
}

describe('doctor', { concurrency: 2 }, () => {
  test('passes a working host, after a real transfer', async (t) => {
    const { name } = devices().find(({ ports }) => ports.some(({ state }) => state === 'active'));
    const found = await doctor(t, [], ['--device', name]);
    assert.ok(found.ok);
    for (const check of ['addon', 'devices', 'permissions', 'gids', 'memlock', 'loopback']) {
      assert.equal(found[check].status, 'ok', check);
    }
    assert.match(found.loopback.message, new RegExp(`4 MiB arrived intact over ${name}:`));
  });

  test('gives every remedy for 64 KiB of memlock', async (t) => {
    const { ok, memlock, loopback } = await doctor(t, underMemlock(64 * 1024));
    assert.deepEqual([ok, memlock.status], [false, 'problem']);
    assert.match(memlock.message, /Soft 64 KiB, hard 64 KiB, no CAP_IPC_LOCK/);
    assert.deepEqual(
      memlock.fixes.map(({ setting }) => setting),
      ['shell', 'systemd', 'docker', 'kubernetes', 'slurm'],
    );
    assert.match(loopback.message, /arrived intact|memlock/i);
  });

  test('shows how to set up soft-RoCE where there is no device', async (t) => {
    const hide =
      'for each in /sys/class /dev/infiniband; do mount -t tmpfs none $each || exit; done; exec "$@"';
    const outcome = await run(t, ['doctor'], { prefix: withMounts(hide) });
    assertStatus(outcome, 1);
    assert.match(
      outcome.stdout,
      /problem +devices +The kernel has no RDMA device[^]*rdma link add rxe0 type rxe/,
    );
  });

  test('names a device file that the user may not open', async (t) => {
    const deny = `files=$(ls /dev/infiniband) && mount -t tmpfs none /dev/infiniband && cd /dev/infiniband &&
    touch $files && chmod 0 $files && exec setpriv --bounding-set=-all "$@"`;
    const { ok, permissions } = await doctor(t, withMounts(deny));
    assert.deepEqual([ok, permissions.status], [false, 'problem']);
    assert.match(permissions.fixes[0].lines[0], /chmod 666 \/dev\/infiniband\/uverbs/);
  });
});

test('a tree is copied over RDMA without root, under 8 MiB of memlock', async (t) => {
  const { source, destination } = workspace(t);
  writeSmallFiles(source, 40);
  writeFiles(source, { large: pattern(12 * MiB + 1), medium: pattern(100_000) });
  const limited = { prefix: underMemlock(8 * MiB) };
  for (const end of await copy(t, [source], destination, { sender: limited, receiver: limited })) {
    assertStatus(end, 0);
    assert.deepEqual([end.summary.transport, end.summary.files], ['rdma', 42]);
  }
  assertSameTree(source, join(destination, 'source'));
});

test('a full disk is explained at both ends and leaves no partial file', async (t) => {
  const { source, destination } = workspace(t);
  writeFiles(source, { large: pattern(16 * MiB) });
  const script =
    'mount -t tmpfs -o size=2500k none $DISK && "$@"; status=$?; echo "left: [$(ls -A $DISK)]" >&2; exit $status';
  const receiver = { prefix: withMounts(script), env: { DISK: destination } };
  const ends = await copy(t, [join(source, 'large')], destination, { receiver });
  for (const end of ends) {
    assertStatus(end, 1);
    assert.match(end.summary.error.message, /Cannot write "large": no space left on device/);
  }
  assert.match(ends[1].stderr, /left: \[\]/);
});

test('bench measures over RDMA', async (t) => {
  const server = await listen(t, ['bench', '--once']);
  const client = await run(t, ['bench', server.target, '--json', '--sizes', '64,1M', '--seconds', '0.05']);
  assertStatus(client, 0);
  assertStatus(await server.exited, 0);
  const { transport, verify, results } = JSON.parse(client.stdout);
  assert.deepEqual([transport, verify], ['rdma', true]);
  assert.deepEqual(
    results.map(({ size, bytesPerSecond, reads }) => [
      size,
      bytesPerSecond > 0 && reads.oneSided && reads.bytesPerSecond > 0,
    ]),
    [
      [64, true],
      [MiB, true],
    ],
  );
});
