import type { Socket } from 'node:net';
import { MAX_TIMEOUT } from '../api/options.js';
import { addon } from '../binding/addon.js';

const PROBE_INTERVAL = 1000;
const WATCH_TICKS = 10;

/** Node has no public way to a socket's descriptor, nor to TCP_USER_TIMEOUT. */
function descriptorOf(socket: Socket): number | undefined {
  return (socket as { _handle?: { fd?: number } | null })._handle?.fd;
}

export type HostWatch = Pick<Liveness, 'silence' | 'expectWithin' | 'watchWithin' | 'stop'>;

/** Watches the peer's host through TCP keepalive, which its kernel answers however busy its event loop is. */
export class Liveness {
  readonly #socket: Socket;
  readonly #idleSeconds: number;
  #watch: NodeJS.Timeout | undefined;

  /** `shortestTimeout` is the smaller of the two ends', since each end also listens for the other's probes. */
  constructor(socket: Socket, shortestTimeout: number) {
    this.#socket = socket;
    this.#idleSeconds = Math.min(60, Math.max(1, Math.floor(shortestTimeout / 10_000)));
  }

  /** For how many milliseconds the host has been silent, or 0 if it answers. */
  get silence(): number {
    const { silence } = this.#activity();
    return silence > this.#idleSeconds * 1000 + 1.5 * PROBE_INTERVAL ? silence : 0;
  }

  /** The socket fails once the host has been silent for `timeout`. */
  expectWithin(timeout: number): void {
    this.stop();
    // The kernel checks only when a probe is due.
    this.#tune(Math.max(timeout - PROBE_INTERVAL, Math.ceil(timeout / 2)));
  }

  /** Calls `silent` once nothing at all has come for `timeout`, however long written data has been waiting. */
  watchWithin(timeout: number, silent: () => void): void {
    this.stop();
    this.#tune(MAX_TIMEOUT);
    let [ticks, heard] = [0, this.#activity().segments];
    const tick = Math.max(timeout, 3 * PROBE_INTERVAL) / WATCH_TICKS;
    this.#watch = setInterval(() => {
      const { segments } = this.#activity();
      ticks = segments === heard ? ticks + 1 : 0;
      heard = segments;
      if (ticks >= WATCH_TICKS - 1) silent();
    }, tick).unref();
  }

  stop(): void {
    clearInterval(this.#watch);
  }

  #tune(userTimeout: number): void {
    const descriptor = descriptorOf(this.#socket);
    if (descriptor !== undefined) addon().tuneSocket(descriptor, this.#idleSeconds, userTimeout);
  }

  #activity(): { silence: number; segments: number } {
    const descriptor = descriptorOf(this.#socket);
    return descriptor === undefined ? { silence: 0, segments: 0 } : addon().socketActivity(descriptor);
  }
}
