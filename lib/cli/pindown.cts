#!/usr/bin/env node
// Starts the bundled command line. Compiling it would take longer than a small copy does, so the build leaves
// V8's compiled form beside it. That fits only the Node that made it, and any other compiles as usual.
import fs = require('node:fs');
import vm = require('node:vm');

const filename = `${__dirname}/bundle.js`;
const compiled = `${__dirname}/bundle-${process.version}-${process.arch}.cache`;
const script = new vm.Script(fs.readFileSync(filename, 'utf8'), {
  filename,
  ...(fs.existsSync(compiled) && { cachedData: fs.readFileSync(compiled) }),
});
(script.runInThisContext() as (load: NodeJS.Require, filename: string) => void)(require, filename);
