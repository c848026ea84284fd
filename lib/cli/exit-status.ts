import { constants } from 'node:os';
import { UsageError } from './command-line.js';
import { Interrupted } from './interrupts.js';

export const ExitStatus = { success: 0, failure: 1, usage: 2, incomplete: 3 } as const;

export function statusOfFailure(error: unknown): number {
  if (error instanceof Interrupted) return 128 + constants.signals[error.signal];
  return error instanceof UsageError ? ExitStatus.usage : ExitStatus.failure;
}
