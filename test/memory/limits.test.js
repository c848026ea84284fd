// The memory limit of a job or a container, from cgroup trees given as data.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { cgroupLimit } from '../../dist/memory/limits.js';
import { temporaryFolder } from '../../scripts/shell.js';
import { writeFiles } from '../support/cli.js';

function limitOf(membership, files) {
  const root = temporaryFolder();
  writeFiles(root, files);
  return cgroupLimit(membership, root);
}

test('the tightest limit counts, at whatever level it is set', () => {
  const job = {
    'slurm/memory.max': '9000\n',
    'slurm/job/memory.max': '4000\n',
    'slurm/job/task/memory.max': 'max\n',
  };
  assert.equal(limitOf('0::/slurm/job/task\n', job), 4000);
  assert.equal(limitOf('0::/slurm/job/task\n', { ...job, 'slurm/memory.high': '3000\n' }), 3000);
  assert.equal(limitOf('0::/user\n', job), Infinity);
});

test('version 1 has the memory controller in a tree of its own', () => {
  const files = {
    'memory/slurm/job/memory.limit_in_bytes': '4000\n',
    'memory/slurm/job/task/memory.limit_in_bytes': '9223372036854771712\n',
  };
  assert.equal(limitOf('5:cpuset:/other\n4:memory:/slurm/job/task\n0::/\n', files), 4000);
});

test("a container's own cgroup is its root, whatever path the kernel gives", () => {
  assert.equal(limitOf('0::/\n', { 'memory.max': '4000\n' }), 4000);
  assert.equal(limitOf('4:memory:/docker/4711\n', { 'memory/memory.limit_in_bytes': '4000\n' }), 4000);
});
