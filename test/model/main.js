// Runs a command on a host of the model adapter.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { command } from '../../scripts/shell.js';
import { createFabric } from './fabric.js';
import * as profiles from './profiles.js';

await command(async () => {
  const words = process.argv.slice(2);
  const [, profile = 'plain'] = words[0] === '--profile' ? words.splice(0, 2) : [];
  if (words.length === 0 || !(profile in profiles)) {
    throw new Error(
      `Usage: node test/model/main.js [--profile NAME] COMMAND...\nProfiles: ${Object.keys(profiles).join(', ')}.`,
    );
  }
  const env = { ...process.env, ...createFabric().addHost(profiles[profile]()).env() };
  const [status] = await once(spawn(words[0], words.slice(1), { env, stdio: 'inherit' }), 'close');
  return status ?? 1;
});
