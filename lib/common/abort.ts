import { addAbortListener } from 'node:events';

type Callback = (reason: unknown) => void;

// One listener per signal, because Node warns when many operations each add their own.
const watched = new WeakMap<AbortSignal, { callbacks: Set<Callback>; listener: Disposable }>();

const nothingToStop = (): void => undefined;

/** Calls back with the reason when `signal`, if there is one, is aborted. The result stops that. */
export function onAbort(signal: AbortSignal | undefined, callback: Callback): () => void {
  if (signal === undefined) return nothingToStop;
  let watch = watched.get(signal);
  if (watch === undefined) {
    const callbacks = new Set<Callback>();
    const listener = addAbortListener(signal, () => {
      for (const each of callbacks) each(signal.reason);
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
    const stop = onAbort(signal, (reason) => {
      stop();
      reject(reason);
      cancel?.();
    });
    work.finally(stop).then(resolve, reject);
  });
}
