import { isatty } from 'node:tty';

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
/** Milliseconds within which a repeat is an echo: npm forwards a Ctrl-C that the terminal also delivers. */
const ECHO = 1000;

/** The reason of the abort that a signal causes. */
export class Interrupted extends Error {
  readonly signal: (typeof SIGNALS)[number];

  constructor(signal: (typeof SIGNALS)[number]) {
    super(`Interrupted by ${signal}.`);
    this.signal = signal;
  }
}

/** The first signal aborts the result, so that work can be cleared up. A later one ends the process. */
export function watchForInterrupts(): AbortSignal {
  const controller = new AbortController();
  // Node forgets that nohup has it ignore SIGHUP. What still shows is that nohup leaves no stream on a terminal.
  const isDetached = ![0, 1, 2].some((fd) => isatty(fd));
  if (isDetached) process.on('SIGHUP', () => undefined);
  const watched = SIGNALS.filter((signal) => signal !== 'SIGHUP' || !isDetached);
  for (const signal of watched) {
    process.on(signal, () => {
      controller.abort(new Interrupted(signal));
      setTimeout(() => watched.forEach((each) => process.removeAllListeners(each)), ECHO).unref();
    });
  }
  return controller.signal;
}
