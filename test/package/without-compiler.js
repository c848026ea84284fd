// What a tarball must do on a host with no compiler. The `versions` suite runs these on the real prebuilt binaries.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { before, test } from 'node:test';
import { root, run } from '../../scripts/shell.js';
import {
  addExample,
  emptyProject,
  execute,
  install,
  npmTool,
  outputOnDevice,
  withoutCompiler,
  withoutLibibverbs,
} from '../support/packaging.js';

const { version } = JSON.parse(fs.readFileSync(join(root, 'package.json'), 'utf8'));

export function testWithoutCompiler(tarball) {
  const environment = withoutCompiler();
  const bare = { ...environment, ...withoutLibibverbs() };
  const projects = {};

  before(async () => {
    projects.npm = addExample(await install(tarball, { flags: ['--ignore-scripts'], environment }));
    projects.pnpm = addExample(emptyProject());
    await execute(projects.pnpm, [npmTool('pnpm', '10.34.9'), 'add', tarball], environment);
  });

  test("npm with --ignore-scripts, and pnpm 10, run the README's first example on a device", async () => {
    const script = Object.values(projects).map((project) => `node ${project}/example.mjs`);
    const output = await outputOnDevice(script.join('\n'));
    assert.equal(output.match(/verified bytes/g).length, 2, output);
  });

  test('both run it over TCP with libibverbs hidden, and list no device', async () => {
    const probe = `
      const { sharedObjects } = (require('pindown').devices(), process.report.getReport());
      console.log(require('pindown').devices(), sharedObjects.filter((path) => /pindown|ibverbs/.test(path)).join())`;
    for (const project of Object.values(projects)) {
      assert.match((await execute(project, ['node', 'example-tcp.mjs'], bare)).stdout, /verified bytes/);
      const { stdout } = await execute(project, ['node', '--eval', probe], bare);
      assert.match(stdout, /^\[\] .*prebuilds\/linux-\w+\/pindown_tcp\.node\n$/);
    }
  });

  test('with libibverbs hidden, doctor passes TCP, and for RDMA names the package to install', async () => {
    const doctor = (...flags) => execute(projects.npm, ['npx', '--no', 'pindown', 'doctor', ...flags], bare);
    assert.match((await doctor('--transport', 'tcp')).stdout, /^ok +loopback/m);
    await assert.rejects(doctor('--transport', 'rdma'), {
      code: 1,
      stdout: /^problem +libibverbs .*apt\s+install\s+libibverbs1/ms,
    });
  });

  test('with libibverbs hidden, sync copies a folder', async () => {
    const destination = join(projects.npm, 'copy');
    await execute(projects.npm, ['npx', '--no', 'pindown', 'sync', `${root}/docs/`, destination], bare);
    assert.equal(run('diff', ['--recursive', join(root, 'docs'), destination]), '');
  });

  test('npx runs it straight from the tarball, and the install script compiles nothing', async () => {
    const command = ['npm', 'exec', '--yes', '--ignore-scripts=false', `--package=${tarball}`, '--'];
    const { stdout } = await execute(emptyProject(), [...command, 'pindown', '--version'], bare);
    assert.ok(stdout.includes(version), stdout);
  });
}
