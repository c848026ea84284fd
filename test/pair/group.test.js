// MPICH starts ranks on both guests. Each is called "localhost", so they must find each other by address.
import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import { underMemlock } from '../support/child.js';
import { MiB } from '../support/connected.js';
import { assertJob, jobProgram } from '../support/launchers.js';
import { address, exchange, pairTest, peerAddress, role } from '../support/pair.js';

const runProxy = (line) => promisify(execFile)('sh', ['-c', line]);

pairTest('a job of 3 ranks runs across two hosts, under 8 MiB of memlock', async () => {
  if (role === 'client') return void (await runProxy(await exchange()));

  // Instead of logging in to each host, it prints the command to run there.
  const launcher = [
    '-launcher',
    'manual',
    '-localhost',
    address,
    '-hosts',
    `${address},${peerAddress}`,
    '-n',
    3,
  ];
  const mpiexec = spawn(
    'mpiexec.hydra',
    [...launcher, ...underMemlock(8 * MiB), process.execPath, jobProgram],
    {
      env: { ...process.env, JOB_BYTES: 9 * MiB },
      stdio: ['ignore', 'pipe', 'pipe'],
    },
  );
  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) mpiexec[name].on('data', (text) => (output[name] += text));
  const ended = once(mpiexec, 'close');
  while (!output.stdout.includes('HYDRA_LAUNCH_END'))
    await Promise.race([
      once(mpiexec.stdout, 'data'),
      ended.then(() => output.stdout.includes('HYDRA_LAUNCH_END') || assert.fail(output.stderr)),
    ]);
  const [here, there] = output.stdout.match(/(?<=^HYDRA_LAUNCH: ).*/gm);
  const [[status]] = await Promise.all([ended, runProxy(here), exchange(there)]);
  for (const { pinLimit } of assertJob({ status, ...output }, 3))
    assert.ok(pinLimit > 0 && pinLimit <= 8 * MiB);
});
