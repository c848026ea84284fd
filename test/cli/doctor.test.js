// Hosts that cannot be had here, given as data.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { checkDevices, checkPermissions } from '../../dist/cli/doctor/devices.js';
import { Host } from '../../dist/cli/doctor/host.js';
import { checkMemlock } from '../../dist/cli/doctor/memlock.js';
import { checkMlx4 } from '../../dist/cli/doctor/mlx4.js';
import { checkPorts, portsOf } from '../../dist/cli/doctor/ports.js';
import { render } from '../../dist/cli/doctor/render.js';
import { MiB, assertStatus, run, workspace, writeFiles } from '../support/cli.js';

function hostWith(t, files) {
  const { source } = workspace(t);
  writeFiles(source, files);
  return new Host(source);
}

const linesOf = ({ fixes = [] }) => fixes.flatMap(({ lines = [] }) => lines).join('\n');

function mlx4(t, { gibibytes, pageSize = 4096, ...parameters }) {
  const files = { 'proc/meminfo': `MemTotal:       ${gibibytes * MiB} kB\nMemFree: 1 kB\n` };
  for (const [name, value] of Object.entries(parameters))
    files[`sys/module/mlx4_core/parameters/${name}`] = `${value}\n`;
  return checkMlx4(hostWith(t, files), pageSize)[0];
}

test('mlx4: a small table gets the least values that cover twice the RAM', (t) => {
  const small = mlx4(t, { gibibytes: 63, log_num_mtt: 20, log_mtts_per_seg: 3 });
  assert.equal(small.status, 'warning');
  assert.match(small.message, /let 32 GiB be registered, which is less than twice the RAM of 63 GiB/);
  assert.equal(linesOf(small), 'options mlx4_core log_num_mtt=22 log_mtts_per_seg=3');
  const vast = mlx4(t, { gibibytes: 1024, log_num_mtt: 20, log_mtts_per_seg: 0 });
  assert.equal(linesOf(vast), 'options mlx4_core log_num_mtt=24 log_mtts_per_seg=5');
});

test('mlx4: a table that is large enough, or that the driver sizes, is left alone', (t) => {
  assert.equal(mlx4(t, { gibibytes: 64, log_num_mtt: 22, log_mtts_per_seg: 3 }).status, 'ok');
  assert.equal(
    mlx4(t, { gibibytes: 64, log_num_mtt: 20, log_mtts_per_seg: 1, pageSize: 65536 }).status,
    'ok',
  );
  assert.match(mlx4(t, { gibibytes: 64, log_mtts_per_seg: 0 }).message, /driver sizes/);
  assert.match(mlx4(t, { gibibytes: 64, log_num_mtt: 0, log_mtts_per_seg: 3 }).message, /driver sizes/);
  assert.equal(mlx4(t, { gibibytes: 64, log_num_mtt: 'what' }).status, 'skipped');
  assert.equal(mlx4(t, { gibibytes: 64 }), undefined);
});

test('a device that only the kernel has is traced to the module, the device file or the provider', (t) => {
  const device = { 'sys/class/infiniband/mlx5_0/node_type': '' };
  assert.match(linesOf(checkDevices(hostWith(t, device), [])), /modprobe ib_uverbs/);
  const container = hostWith(t, { ...device, 'sys/class/infiniband_verbs/uverbs0/ibdev': 'mlx5_0' });
  assert.match(linesOf(checkDevices(container, [])), /ibverbs-providers/);
  const [missing] = checkPermissions(container);
  assert.equal(missing.status, 'problem');
  assert.match(linesOf(missing), /--device \/dev\/infiniband/);
});

test('soft-RoCE is suggested on the interface of the default route', (t) => {
  const host = hostWith(t, {
    'proc/net/route': 'Iface\tDestination\nbr0\t000200C0\t0\nenp3s0\t00000000\t0\n',
  });
  assert.match(linesOf(checkDevices(host, [])), /rdma link add rxe0 type rxe netdev enp3s0/);
});

test('ports, GIDs and MTUs each get their own fix', (t) => {
  const host = hostWith(t, { 'sys/class/net/eth2/mtu': '1500\n' });
  const gid = (text) => ({ index: 0, gid: text, type: 'roce-v2', netdev: 'eth2' });
  const roce = {
    state: 'active',
    linkLayer: 'ethernet',
    mtu: 4096,
    lid: 0,
    partitions: [],
    gids: [gid('0:0:0:0:0:ffff:c000:0201')],
  };
  const complaints = (...changes) => {
    const ports = changes.map((change, index) => ({ ...roce, ...change, number: index + 1 }));
    return checkPorts(host, portsOf([{ name: 'mlx5_0', ports }]), {})
      .filter(({ status }) => status !== 'ok')
      .map((finding) => `${finding.status} ${finding.check}: ${linesOf(finding).split('\n')[0]}`);
  };
  const addAddress = 'gids: sudo ip address add ADDRESS/PREFIX dev';
  assert.deepEqual(complaints({}, { linkLayer: 'infiniband', lid: 7, mtu: 2048, gids: [] }), []);
  assert.deepEqual(complaints({ state: 'down' }), ['problem port: sudo ip link set eth2 up']);
  assert.deepEqual(complaints({}, { state: 'down' }), ['warning port: sudo ip link set eth2 up']);
  assert.deepEqual(complaints({ state: 'init', linkLayer: 'infiniband' }), [
    'problem port: sudo systemctl enable --now opensm',
  ]);
  assert.deepEqual(complaints({ gids: [gid('fe80:0:0:0:0:0:0:1')] }), [`warning ${addAddress} eth2`]);
  assert.deepEqual(complaints({ gids: [] }), [`problem ${addAddress} INTERFACE`]);
  assert.deepEqual(complaints({ mtu: 1024 }), ['warning mtu: sudo ip link set eth2 mtu 4200']);
});

test('memlock is judged by the soft limit, the hard limit and the capability', () => {
  assert.equal(checkMemlock({ soft: 65536, hard: 65536, exempt: true }).status, 'ok');
  assert.equal(checkMemlock({ soft: Infinity, hard: Infinity, exempt: false }).status, 'ok');
  const raisable = checkMemlock({ soft: 8 * MiB, hard: Infinity, exempt: false });
  assert.equal(raisable.status, 'warning');
  assert.match(linesOf(raisable), /^ulimit -l unlimited/);
});

test('the fix for where doctor runs comes first', (t) => {
  const service = hostWith(t, { 'proc/self/cgroup': '0::/system.slice/copy.service\n' });
  assert.equal(service.setting({}), 'systemd');
  assert.equal(service.setting({ SLURM_JOB_ID: '1' }), 'slurm');
  assert.equal(service.setting({ KUBERNETES_SERVICE_HOST: 'set' }), 'kubernetes');
  assert.equal(hostWith(t, { '.dockerenv': '' }).setting({}), 'docker');
  assert.equal(hostWith(t, {}).setting({}), 'shell');
  const text = render([checkMemlock({ soft: 65536, hard: 65536, exempt: false })], 'slurm');
  assert.match(
    text,
    /^problem +memlock .*\n +- Slurm \(in use here\)[^]*Shell[^]*systemd[^]*Docker[^]*Kubernetes/,
  );
});

test('without its addon, doctor says how to build it', async (t) => {
  const { root } = workspace(t);
  for (const name of ['dist', 'package.json', 'node_modules/bindings', 'node_modules/file-uri-to-path']) {
    fs.cpSync(name, join(root, name), { recursive: true, dereference: true });
  }
  const outcome = await run(t, [], {
    cwd: root,
    prefix: ['sh', '-c', 'exec "$0" dist/cli/pindown.cjs doctor'],
  });
  assertStatus(outcome, 1);
  assert.match(outcome.stdout, /^problem +addon [^]*npm rebuild pindown/);
});
