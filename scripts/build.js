// Compiles lib/ into dist/, and adds the bundles and what `require` needs. With --clean, it starts from nothing.
import fs from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { Script } from 'node:vm';
import { buildSync } from 'esbuild';
import { bundleLibrary } from './bundle-library.js';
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

/** Loading the modules one by one would take longer than a small copy does. lib/cli/pindown.cts runs this. */
function bundleCommandLine() {
  // As deep in the package as the modules that look for its folder.
  const filename = join(dist, 'cli/bundle.js');
  buildSync({
    absWorkingDir: root,
    entryPoints: ['lib/cli/main.ts'],
    outfile: filename,
    ...{ bundle: true, platform: 'node', format: 'cjs', target: 'node20' },
    supported: { 'dynamic-import': false },
    minifyWhitespace: true,
    define: { 'import.meta.url': 'bundleUrl' },
    banner: {
      js: "(function (require, filename) {\n'use strict';\nconst bundleUrl = require('node:url').pathToFileURL(filename).href;",
    },
    footer: { js: '})' },
  });
  // V8 would otherwise compile only the functions that have run. It takes the result only under its usual flags.
  setFlagsFromString('--no-lazy');
  const script = new Script(fs.readFileSync(filename, 'utf8'), { filename });
  setFlagsFromString('--lazy');
  // V8 notices a change of the source only if its length changes.
  for (const name of fs.readdirSync(dirname(filename)))
    if (name.endsWith('.cache')) fs.rmSync(join(dirname(filename), name));
  write(join(dist, `cli/bundle-${process.version}-${process.arch}.cache`), script.createCachedData());
  fs.chmodSync(join(dist, 'cli/pindown.cjs'), 0o755);
}

await command(async () => {
  if (process.argv.includes('--clean')) fs.rmSync(dist, { recursive: true, force: true });
  run(process.execPath, [
    ...['node_modules/typescript/bin/tsc', '--declarationDir', compilerFiles],
    ...['--incremental', '--tsBuildInfoFile', join(compilerFiles, 'state')],
  ]);
  writeDeclarations();
  writeShims();
  await bundleLibrary(entryPoints);
  bundleCommandLine();
});
