// Next.js and others deploy only the files that @vercel/nft finds a program to use.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { root, temporaryFolder } from '../../scripts/shell.js';
import { execute, npmTool } from '../support/packaging.js';

/** A project that has pindown, with its binaries in `folder`. */
function projectWith(folder) {
  const project = temporaryFolder();
  const filter = (path) => !path.endsWith('.compiler');
  const copy = (from, to) =>
    fs.cpSync(join(root, from), join(project, 'node_modules/pindown', to), { recursive: true, filter });
  for (const name of ['package.json', 'dist']) copy(name, name);
  for (const name of ['pindown.node', 'pindown_tcp.node']) copy(`build/Release/${name}`, `${folder}/${name}`);
  return project;
}

for (const [folder, app, loading] of [
  [`prebuilds/linux-${process.arch}`, 'app.mjs', "import { devices } from 'pindown'"],
  ['build/Release', 'app.cjs', "const { devices } = require('pindown')"],
]) {
  test(`the files that are traced from ${app} load the addon in ${folder}`, async () => {
    const [project, deployed] = [projectWith(folder), temporaryFolder()];
    fs.writeFileSync(join(project, app), `${loading}; console.log(Array.isArray(devices()));`);
    await execute(project, [npmTool('@vercel/nft', '1.11.23', 'nft'), 'build', app]);
    fs.renameSync(join(project, 'dist'), deployed);
    assert.ok(fs.existsSync(join(deployed, 'node_modules/pindown', folder, 'pindown_tcp.node')));
    assert.equal((await execute(deployed, [process.execPath, app])).stdout, 'true\n');
  });
}
