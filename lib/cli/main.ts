#!/usr/bin/env node
import { bench } from './bench/command.js';
import { type Command, UsageError, parseCommandLine, rawArguments } from './command-line.js';
import { doctor } from './doctor/command.js';
import { ExitStatus, statusOfFailure } from './exit-status.js';
import { helpFor, overview, version } from './help.js';
import { watchForInterrupts } from './interrupts.js';
import { describeError, print, printError, printJson, survivePipeClosing } from './output.js';
import { receive } from './receive.js';
import { send } from './send.js';

const COMMANDS: readonly Command[] = [receive, send, doctor, bench];

async function run([first, ...rest]: Buffer[]): Promise<number> {
  const name = first?.toString();
  const command = COMMANDS.find((each) => each.name === name);
  if (command) {
    const { options, operands } = parseCommandLine(command, rest);
    if (options.help) print(helpFor(command));
    else if (options.version) print(version());
    else return command.run(options, operands, watchForInterrupts());
  } else if (name === '--version') {
    print(version());
  } else if (name === '--help' || name === '-h' || name === 'help') {
    const topic = COMMANDS.find((each) => each.name === rest[0]?.toString());
    print(topic ? helpFor(topic) : overview(COMMANDS));
  } else {
    const fault = name === undefined ? 'No command was given' : `"${name}" is not a command`;
    throw new UsageError(`${fault}. Begin with one of: ${COMMANDS.map((each) => each.name).join(', ')}.`);
  }
  return ExitStatus.success;
}

survivePipeClosing();
try {
  const status = await run(rawArguments());
  if (status !== ExitStatus.success) process.exitCode = status;
} catch (error) {
  printError(error);
  if (process.argv.includes('--json')) printJson({ ok: false, error: describeError(error) });
  process.exitCode = statusOfFailure(error);
}
