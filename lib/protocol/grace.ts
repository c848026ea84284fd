const TICK = 500;
const SILENT_TICKS = 4;
const MOST_TICKS = 20;

/**
 * Times the peer's answers to aborts: 2 s of silence, or 10 s in all. It counts ticks and not time,
 * so that a pause of this process is not held against the peer.
 */
export function startGrace(heard: () => number, expired: () => void): () => void {
  let [ticks, silentTicks, lastHeard] = [0, 0, heard()];
  const timer = setInterval(() => {
    silentTicks = heard() === lastHeard ? silentTicks + 1 : 0;
    lastHeard = heard();
    if (++ticks >= MOST_TICKS || silentTicks >= SILENT_TICKS) expired();
  }, TICK);
  return () => {
    clearInterval(timer);
  };
}
