// The ways to a build from source, which the default suite has no time for.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { condaPackages } from '../../scripts/conda.js';
import { localHeaders } from '../../scripts/node-headers.js';
import { temporaryFolder } from '../../scripts/shell.js';
import {
  addExample,
  emptyProject,
  execute,
  install,
  npmTool,
  outputOnDevice,
  packWithOwnBuild,
} from '../support/packaging.js';
import { nodeMajors, prefixOf } from './runtimes.js';

const { repository, tarball } = await packWithOwnBuild();
const quickly = { CXXFLAGS: '-O0' };
const rebuild = ['npm', 'rebuild', 'pindown'];
const installWithoutScripts = () => install(tarball, { flags: ['--ignore-scripts'] });

async function assertRunsOwnBuild(project, environment) {
  const probe = "require('pindown').devices(), process.report.getReport().sharedObjects.join()";
  const output = async (...args) => (await execute(project, ['node', ...args], environment)).stdout;
  assert.match(await output('--print', probe), /pindown\/build\/Release\/pindown\.node/);
  addExample(project);
  assert.match(await output('example-tcp.mjs'), /verified bytes/);
}

test('the documented command forces a build, on the newest Node, and that build is loaded', async () => {
  const project = await installWithoutScripts();
  const prefix = prefixOf(nodeMajors.at(-1));
  const environment = { ...quickly, ...localHeaders(prefix), PATH: `${prefix}/bin:${process.env.PATH}` };
  await execute(project, rebuild, { ...environment, PINDOWN_BUILD_FROM_SOURCE: '1' });
  await assertRunsOwnBuild(project, environment);
});

test('a system that the prebuilt binary does not suit gets a build from source', async () => {
  const project = await installWithoutScripts();
  const prebuilt = join(project, `node_modules/pindown/prebuilds/linux-${process.arch}`);
  for (const name of fs.readdirSync(prebuilt)) fs.writeFileSync(join(prebuilt, name), 'for another system');
  await execute(project, rebuild, quickly);
  await assertRunsOwnBuild(project);
});

test("a git URL builds from source, and runs the README's first example on a device", async () => {
  const log = join(temporaryFolder(), 'log');
  fs.writeFileSync(`${log}.sh`, `echo "$@" >>${log}; exec g++ "$@"`);
  const environment = { CXX: `sh ${log}.sh`, ...quickly };
  const directory = await install(`git+file://${repository}`, { environment });
  assert.equal(fs.readFileSync(log, 'utf8').match(/native\/napi\/call\.cpp/g).length, 1, 'It compiles once.');
  assert.ok(!fs.existsSync(join(directory, 'node_modules/pindown/prebuilds')));
  assert.match(
    await outputOnDevice('node example.mjs', { directory: addExample(directory) }),
    /verified bytes/,
  );
});

test('pnpm builds a git URL from source, with no cross compiler', async () => {
  const project = emptyProject();
  const environment = { ...quickly, XDG_CACHE_HOME: temporaryFolder() };
  const add = ['add', '--config.dangerouslyAllowAllBuilds=true', `git+file://${repository}`];
  await execute(project, [npmTool('pnpm', '10.34.9'), ...add], environment);
  assert.ok(!fs.existsSync(join(environment.XDG_CACHE_HOME, 'pindown')));
  await assertRunsOwnBuild(project);
});

test('xxHash 0.7 stops the build with one sentence', async () => {
  const CPPFLAGS = `-I${condaPackages(['xxhash=0.7.4'])}/include`;
  await assert.rejects(
    install(tarball, { environment: { PINDOWN_BUILD_FROM_SOURCE: '1', CPPFLAGS } }),
    /cannot be built without xxHash 0\.8 or later/,
  );
});
