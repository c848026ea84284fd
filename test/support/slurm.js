// A real Slurm on a pretend cluster.
import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/** One more node, in the partition "aliases", whose name is no host's. */
const ALIAS = 'alias';

function configuration(folder, hosts) {
  const { username } = userInfo();
  return `ClusterName=pretend
SlurmctldHost=${hosts[0]}
SlurmUser=${username}
SlurmdUser=${username}
AuthInfo=socket=${folder}/munge.socket
StateSaveLocation=${folder}/state
SlurmctldPidFile=${folder}/controller.pid
SlurmdPidFile=${folder}/%n.pid
SlurmdSpoolDir=${folder}/%n
TmpFS=${folder}/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MessageTimeout=100
MpiDefault=none
${hosts.map((host, index) => `NodeName=${host} Port=${7001 + index} CPUs=32`).join('\n')}
NodeName=${ALIAS} NodeHostname=${hosts.at(-1)} Port=7000 CPUs=32
PartitionName=all Nodes=${hosts.join()} Default=YES
PartitionName=aliases Nodes=${ALIAS}
`;
}

/** Afterwards, `cluster.run(['srun', ...])` works, as do Slurm's other commands. It ends with the cluster. */
export async function startSlurm(cluster) {
  const folder = join(cluster.folder, 'slurm');
  mkdirSync(folder);
  const path = (name) => join(folder, name);
  const nodes = [...cluster.hosts, ALIAS];
  for (const node of nodes) mkdirSync(path(node));
  writeFileSync(path('munge.key'), randomBytes(32), { mode: 0o600 });
  writeFileSync(path('cgroup.conf'), 'CgroupPlugin=cgroup/v1\n');
  writeFileSync(path('slurm.conf'), configuration(folder, cluster.hosts));
  cluster.env.SLURM_CONF = path('slurm.conf');

  let failure;
  const startDaemon = (words, host) =>
    void cluster.run(words, { host }).then(({ stderr }) => (failure ??= `${words[0]} ended:\n${stderr}`));
  async function until(condition) {
    while (!(await condition())) {
      if (failure !== undefined) throw new Error(failure);
      await sleep(100);
    }
  }

  const files = ['key', 'pid', 'seed'].map((kind) => `--${kind}-file=${path(`munge.${kind}`)}`);
  startDaemon(['munged', '--foreground', '--force', `--socket=${path('munge.socket')}`, ...files]);
  await until(() => existsSync(path('munge.socket')));
  startDaemon(['slurmctld', '-D']);
  await until(() => existsSync(path('state/clustername')));
  for (const node of nodes) startDaemon(['slurmd', '-D', '-N', node], node);
  await until(async () => {
    const { stdout } = await cluster.run(['sinfo', '--noheader', '--format=%D %t']);
    return stdout === `${nodes.length} idle\n`;
  });
}
