// Compiles lib/ into dist/, and adds what `require` needs and the command. With --clean, it starts from nothing.
import fs from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { buildSync } from 'esbuild';
import { command, root, run } from './shell.js';

const dist = join(root, 'dist');
const commonJs = join(dist, 'cjs');
const compilerFiles = join(dist, '.compiler');
const entryPoints = ['index', 'verbs/index'];

function write(path, text) {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(path, text);
}

/** Ships only the declarations that an entry point reaches, once for each module system. */
function writeDeclarations() {
  const reached = new Set(entryPoints);
  for (const module of reached) {
    const text = fs.readFileSync(join(compilerFiles, `${module}.d.ts`), 'utf8');
    for (const folder of [dist, commonJs]) write(join(folder, `${module}.d.ts`), text);
    for (const [, path] of text.matchAll(/['"](\.\.?\/[\w./-]+)\.js['"]/g))
      reached.add(join(dirname(module), path));
  }
}

const shimFor = (path) => `try {
  module.exports = require('${path}');
} catch {
  // Jest has a require of its own, which cannot load an ES module. This reaches Node's.
  const Module = require('node:module');
  module.exports = new Module(__filename).require(require('node:path').join(__dirname, '${path}'));
}
`;

/** Each shim loads the ES module, so `import` and `require` share one instance. */
function writeShims() {
  write(join(commonJs, 'package.json'), '{ "type": "commonjs" }\n');
  for (const module of entryPoints) {
    const shim = join(commonJs, `${module}.js`);
    write(shim, shimFor(`${relative(dirname(shim), join(dist, module))}.js`));
  }
}

/** Loading the modules one by one would take longer than a small copy does. CommonJS starts faster still. */
function bundleCommandLine() {
  buildSync({
    absWorkingDir: root,
    entryPoints: ['lib/cli/main.ts'],
    // As deep in the package as the modules that look for its folder.
    outfile: 'dist/cli/pindown.cjs',
    ...{ bundle: true, platform: 'node', format: 'cjs', target: 'node20' },
    define: { 'import.meta.url': 'bundleUrl' },
    banner: { js: "'use strict';\nconst bundleUrl = require('node:url').pathToFileURL(__filename).href;" },
  });
}

await command(() => {
  if (process.argv.includes('--clean')) fs.rmSync(dist, { recursive: true, force: true });
  run(process.execPath, [
    ...['node_modules/typescript/bin/tsc', '--declarationDir', compilerFiles],
    ...['--incremental', '--tsBuildInfoFile', join(compilerFiles, 'state')],
  ]);
  writeDeclarations();
  writeShims();
  bundleCommandLine();
});
