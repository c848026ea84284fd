// npm run lint:native: checks the addon's sources with clang-format and clang-tidy, and the model's format.
import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { ensureSetUp } from './ensure-set-up.js';
import { command, root, run } from './shell.js';

const compilerFlags = [
  ...['-std=c++17', '-Wall', '-Wextra', '-Wconversion', '-DNAPI_CPP_EXCEPTIONS', '-Inative'],
  ...['-isystem', resolve(process.execPath, '../../include/node'), '-isystem', 'node_modules/node-addon-api'],
];

await command(async () => {
  ensureSetUp('lint');
  const files = readdirSync(join(root, 'native'), { recursive: true })
    .filter((name) => /\.(cpp|h)$/.test(name))
    .map((name) => join('native', name));
  const model = readdirSync(join(root, 'test/model/adapter'))
    .filter((name) => /\.[ch]$/.test(name))
    .map((name) => join('test/model/adapter', name));
  run('clang-format', ['--dry-run', '--Werror', ...files, ...model]);

  const sources = files.filter((file) => file.endsWith('.cpp')).values();
  let status = 0;
  async function tidyEach() {
    for (const source of sources) {
      const args = ['--quiet', source, '--', ...compilerFlags];
      await promisify(execFile)('clang-tidy', args, { cwd: root }).catch(({ stdout, message }) => {
        console.error(stdout || message);
        status = 1;
      });
    }
  }
  await Promise.all(Array.from({ length: availableParallelism() }, tidyEach));
  return status;
});
