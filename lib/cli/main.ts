import { type Command, UsageError, parseCommandLine, rawArguments } from './command-line.js';
import { ExitStatus, statusOfFailure } from './exit-status.js';
import { helpFor, overview, version } from './help.js';
import { watchForInterrupts } from './interrupts.js';
import { describeError, note, print, printError, survivePipeClosing } from './terminal/output.js';
import { printable } from './terminal/printable.js';

/** Loaded on demand, so that `sync` starts ssh before it sets up the library. */
const COMMANDS = new Map<string | undefined, () => Promise<Command>>([
  ['sync', async () => (await import('./sync/command.js')).sync],
  ['receive', async () => (await import('./copy/receive.js')).receive],
  ['send', async () => (await import('./copy/send.js')).send],
  ['doctor', async () => (await import('./doctor/command.js')).doctor],
  ['bench', async () => (await import('./bench/command.js')).bench],
]);

async function run([first, ...rest]: Buffer[]): Promise<number> {
  const name = first?.toString();
  const command = await COMMANDS.get(name)?.();
  if (command) {
    const { options, operands, flags } = parseCommandLine(command, rest);
    if (options.help) print(helpFor(command));
    else if (options.version) print(version());
    else return command.run(options, operands, watchForInterrupts(), flags);
  } else if (name === '--version') {
    print(version());
  } else if (name === '--help' || name === '-h' || name === 'help') {
    const topic = await COMMANDS.get(rest[0]?.toString())?.();
    print(topic ? helpFor(topic) : overview(await Promise.all([...COMMANDS.values()].map((load) => load()))));
  } else {
    const fault = name === undefined ? 'No command was given' : `"${name}" is not a command`;
    throw new UsageError(`${fault}. Begin with one of: ${[...COMMANDS.keys()].join(', ')}.`);
  }
  return ExitStatus.success;
}

function reportFailure(error: unknown): number {
  printError(error);
  // After a final "-", standard output is for a file's content.
  const output = process.argv.filter((each) => !/^-./.test(each)).at(-1) === '-' ? note : print;
  if (process.argv.includes('--json'))
    output(printable(JSON.stringify({ ok: false, error: describeError(error) })));
  return statusOfFailure(error);
}

survivePipeClosing();
let status: number | undefined;
process.on('exit', (code) => {
  // A command that is left waiting, with nothing to wait for, must not end with 0.
  if (status === undefined && code === 0)
    status = reportFailure(new Error('The command stopped before it had finished. Run it again.'));
  if (status) process.exitCode = status;
});
void run(rawArguments())
  .catch(reportFailure)
  .then((outcome) => (status = outcome));
