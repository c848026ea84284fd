import { addAbortListener } from 'node:events';

// One listener per signal, because Node warns when many operations each add their own.
const watched = new WeakMap<AbortSignal, { callbacks: Set<() => void>; listener: Disposable }>();

/** Calls back when `signal` is aborted. The result stops that. */
export function onAbort(signal: AbortSignal, callback: () => void): () => void {
  let watch = watched.get(signal);
  if (watch === undefined) {
    const callbacks = new Set<() => void>();
    const listener = addAbortListener(signal, () => {
      for (const each of callbacks) each();
    });
    watched.set(signal, (watch = { callbacks, listener }));
  }
  const { callbacks, listener } = watch;
  callbacks.add(callback);
  return () => {
    if (!callbacks.delete(callback) || callbacks.size > 0) return;
    listener[Symbol.dispose]();
    watched.delete(signal);
  };
}

/** Stops waiting for `work` when `signal` is aborted, after letting `cancel` undo it. */
export function abortable<Result>(
  work: Promise<Result>,
  signal: AbortSignal | undefined,
  cancel?: () => void,
): Promise<Result> {
  if (signal === undefined) return work;
  return new Promise((resolve, reject) => {
    const stop = onAbort(signal, () => {
      stop();
      reject(signal.reason as Error);
      cancel?.();
    });
    work.finally(stop).then(resolve, reject);
  });
}
