const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
/** Milliseconds within which a repeat is an echo: npm forwards a Ctrl-C that the terminal also delivers. */
const ECHO = 1000;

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
  for (const signal of SIGNALS) {
    process.on(signal, () => {
      controller.abort(new Interrupted(signal));
      setTimeout(() => SIGNALS.forEach((each) => process.removeAllListeners(each)), ECHO).unref();
    });
  }
  return controller.signal;
}
