import { constants } from 'node:os';
import { UsageError } from './command-line.js';
import { Interrupted } from './interrupts.js';

/** The statuses other than those of signals. */
export const ExitStatus = { success: 0, failure: 1, usage: 2, incomplete: 3 } as const;

/** The status with which a command ends after `error`. */
export function statusOfFailure(error: unknown): number {
  if (error instanceof Interrupted) return 128 + constants.signals[error.signal];
  return error instanceof UsageError ? ExitStatus.usage : ExitStatus.failure;
}
