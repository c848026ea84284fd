const TICK = 500;
const SILENT_TICKS = 4;
const MOST_TICKS = 20;

/**
 * Times the peer's answers to aborts: 2 s of silence, or 10 s in all. It counts ticks and not time,
 * so that a pause of this process is not held against the peer. While there is no link,
 * `heard` gives nothing and no tick counts: the buffer is safe, and that wait has a limit of its own.
 */
export function startGrace(heard: () => number | undefined, expired: () => void): () => void {
  let [ticks, silentTicks, lastHeard] = [0, 0, heard()];
  const timer = setInterval(() => {
    if (heard() === undefined) return;
    silentTicks = heard() === lastHeard ? silentTicks + 1 : 0;
    lastHeard = heard();
    if (++ticks >= MOST_TICKS || silentTicks >= SILENT_TICKS) expired();
  }, TICK);
  return () => {
    clearInterval(timer);
  };
}
