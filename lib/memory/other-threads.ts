// Threads share one budget, but only a registration's own thread can evict it.

import { BroadcastChannel } from 'node:worker_threads';

/** What a thread asks for: idle registrations, or also the surplus of connections, because a new one was refused. */
export type Need = 'idle' | 'connection';

/** The milliseconds between two requests of one kind. */
export const MIN_INTERVAL = 50;

let channel: BroadcastChannel | undefined;
const lastAsked = { idle: -Infinity, connection: -Infinity };

/** Calls `help` whenever another thread is short of memory. Returns the function that ends this. */
export function listenToOtherThreads(help: (need: Need) => void): () => void {
  channel = new BroadcastChannel('pindown:shortage').unref();
  channel.onmessage = (event) => {
    help((event as { data: unknown }).data === 'connection' ? 'connection' : 'idle');
  };
  return () => {
    channel?.close();
    channel = undefined;
  };
}

/** Asks every other thread to give memory back. */
export function askOtherThreads(need: Need): void {
  if (performance.now() - lastAsked[need] < MIN_INTERVAL) return;
  lastAsked[need] = performance.now();
  channel?.postMessage(need);
}
