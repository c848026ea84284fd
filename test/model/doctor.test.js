// `pindown doctor` on the hosts of real clusters.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { assertStatus, listen, run } from '../support/cli.js';
import { addHost } from './fabric.js';
import { cloudHost, efa, gpuServer, iwarp, renumberedGpuServer, virtualFunction } from './profiles.js';

/** `text` has a line for each finding: its status, check and message. */
async function doctor(t, profile, words = [], env) {
  const outcome = await run(t, ['doctor', '--json', ...words], {
    env: { ...addHost(profile).env(), ...env },
  });
  const report = JSON.parse(outcome.stdout);
  assertStatus(outcome, report.ok ? 0 : 1);
  return {
    ...report,
    text: report.findings.map(({ status, check, message }) => `${status} ${check} ${message}`).join('\n'),
  };
}

const benchOn = (t, profile) => listen(t, ['bench', '--once'], { env: addHost(profile).env() });

describe('doctor', { concurrency: 3 }, () => {
  test('shows the rate and NUMA node of each rail, and which ports are chosen', async (t) => {
    const { ok, text } = await doctor(t, gpuServer({ rails: [0, 1, 2, 3], boundTo: 0 }));
    assert.ok(ok, text);
    assert.match(text, /^ok port mlx5_0:1 \(InfiniBand, 400 Gb\/s, NUMA node 0\) is active/m);
    assert.match(text, /^ok port mlx5_3:1 \(InfiniBand, 400 Gb\/s, NUMA node 1, far from this process\)/m);
    assert.match(text, /^ok choice .*spread over mlx5_0:1, mlx5_1:1\. .*use mlx5_2:1, mlx5_3:1, mlx5_4:1/m);
    assert.match(text, /^ok class .*traffic class 0 .*PINDOWN_TRAFFIC_CLASS/m);
    assert.match(text, /^ok fork /m);
    assert.equal(text.match(/^ok loopback/gm).length, 5);
  });

  test('passes a cloud host whose chosen port works, and warns of the other', async (t) => {
    const { ok, text } = await doctor(t, cloudHost());
    assert.ok(ok, text);
    assert.match(text, /^ok partitions mlx5_ib0:1 is in 0x8003 \(full member\), 0x7fff \(limited member\)/m);
    assert.match(text, /^warning loopback A transfer over mana_0:1 failed.*ibv_create_qp/m);
  });

  test('names a partition that the port is not in, and a membership that is only limited', async (t) => {
    const stranger = await doctor(t, virtualFunction(), [], { PINDOWN_PKEY: '0x8013' });
    assert.match(stranger.text, /^problem partitions mlx5_0:1 is not in partition 0x0013/m);
    const limited = await doctor(t, virtualFunction({ pkeys: [0x7fff] }));
    assert.match(limited.text, /^warning partitions .*reaches only full members[^]*^skipped loopback/m);
  });

  test('names EFA and iWARP as unsupported, and gives no advice for InfiniBand or RoCE', async (t) => {
    const { ok, text } = await doctor(t, [...efa(), ...iwarp()]);
    assert.equal(ok, false);
    assert.match(
      text,
      /^problem devices efa_0 is neither InfiniBand nor RoCE[^]*^problem devices iwp0 is an iWARP/m,
    );
    assert.doesNotMatch(text, /^\w+ (port|gids|mtu) /m);
  });

  test('with a host, tries every pair of ports, and leaves the server its one turn', async (t) => {
    const server = await benchOn(t, renumberedGpuServer());
    const { ok, text, paths } = await doctor(t, gpuServer(), [server.target]);
    assert.ok(ok, text);
    assert.equal(paths.length, 65);
    const working = paths.filter(({ works }) => works).map(({ local, remote }) => `${local[5]}-${remote[5]}`);
    assert.deepEqual(working.sort(), ['0-4', '1-7', '2-2', '3-6', '4-8', '5-1', '6-5', '7-3', '8-0']);
    assert.match(text, /^ok paths mlx5_0:1 reaches the peer's mlx5_4:1, and not its other 7/m);
    const words = ['bench', server.target, '--sizes', '64', '--seconds', '0.01'];
    assertStatus(await run(t, words, { env: addHost(gpuServer()).env() }), 0);
    assertStatus(await server.exited, 0);
  });

  test('with a host, fails if no pair works, if the secrets differ, or if nothing listens', async (t) => {
    const server = await benchOn(t, virtualFunction({ network: 'elsewhere' }));
    const apart = await doctor(t, virtualFunction(), [server.target]);
    assert.match(
      apart.text,
      /^problem paths mlx5_0:1 reaches none of the peer's ports\. To mlx5_0:1 \(LID \d+\): /,
    );
    const refused = await doctor(t, virtualFunction(), [server.target], { PINDOWN_SECRET: 'another' });
    assert.match(refused.text, /^problem paths .*same secret/);
    await server.kill('SIGKILL');
    assert.match((await doctor(t, virtualFunction(), [server.target])).text, /^problem paths .*ECONNREFUSED/);
  });
});
