// Compiles lib/ into dist/.
import { command, run } from './shell.js';

await command(() => {
  const incremental = ['--incremental', '--tsBuildInfoFile', 'dist/.tsbuildinfo'];
  run(process.execPath, ['node_modules/typescript/bin/tsc', ...incremental]);
});
