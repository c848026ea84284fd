// Runtimes and tools that are too large to fetch in the default run.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { condaPackages } from '../../scripts/conda.js';
import { execute, install, npmTool, packWithOwnBuild } from '../support/packaging.js';

const { tarball } = await packWithOwnBuild();
const project = await install(tarball, { flags: ['--ignore-scripts'] });
// Node would print an uncaught error after its line of source, which in a bundle is the whole program.
const source = `
  import { devices } from 'pindown';
  try {
    console.log(Array.isArray(devices()));
  } catch (error) {
    console.error(error.message);
    process.exitCode = 1;
  }`;
fs.writeFileSync(join(project, 'app.mjs'), source);

test('Bun, Deno and Node 18 are told which Node to use', async () => {
  const run = (...command) => execute(project, [...command, 'app.mjs'], { DENO_NO_UPDATE_CHECK: '1' });
  await assert.rejects(run(npmTool('bun', '1.5.0')), /cannot run on Bun.*Use Node 20/);
  await assert.rejects(run(npmTool('deno', '2.9.6'), 'run', '-A'), /cannot run on Deno.*Use Node 20/);
  await assert.rejects(run(join(condaPackages(['nodejs=18']), 'bin/node')), /Node v18.*too old.*Use Node 20/);
});

test('a webpack bundle works beside the package, and elsewhere is told to mark it external', async () => {
  // The command installs webpack itself as its peer.
  const webpack = npmTool('webpack-cli', '7.3.3');
  await execute(project, [webpack, '--entry', './app.mjs', '--mode', 'production', '--target', 'node']);
  const runBundle = () => execute(project, [process.execPath, 'dist/main.js']);
  assert.equal((await runBundle()).stdout, 'true\n');
  fs.renameSync(join(project, 'node_modules'), join(project, 'elsewhere'));
  await assert.rejects(runBundle(), /^pindown has been bundled/m);
});
