import type { SessionState } from './session-state.js';

const TICK = 100;
/** An adapter gives a buffer back long before this, unless the peer or the network has stalled. */
const STALLED_TICKS = 20;

/**
 * Sees to it that an aborted operation ends, whatever the peer does. If the link still holds its buffer after 2 s,
 * the link is rebuilt, which frees the buffer and loses nothing. Once the buffer is free, `waited` is told at each
 * tick for how many milliseconds the peer has had the chance to answer. The result stops all this.
 */
export function watchAbort(
  session: SessionState,
  holdsBuffer: () => boolean,
  waited?: (milliseconds: number) => void,
) {
  // Ticks are counted and not time, so that a pause of this process is not held against the peer.
  let ticks = 0;
  const tick = () => {
    cancel = session.clock.after(TICK, tick);
    ticks = session.link === undefined ? 0 : ticks + 1;
    if (!holdsBuffer()) waited?.(ticks * TICK);
    else if (ticks >= STALLED_TICKS) session.host.rebuildLink();
  };
  let cancel = session.clock.after(TICK, tick);
  return (): void => cancel();
}
