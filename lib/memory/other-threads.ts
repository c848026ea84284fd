import { BroadcastChannel } from 'node:worker_threads';

// Threads share one budget, but only a registration's own thread can evict it.

export const LEAST_INTERVAL = 50;

let channel: BroadcastChannel | undefined;
let lastAsked = -Infinity;

export function listenToOtherThreads(shortage: () => void): () => void {
  channel = new BroadcastChannel('pindown:shortage').unref();
  channel.onmessage = shortage;
  return () => {
    channel?.close();
    channel = undefined;
  };
}

/** Asks every other thread to drop its idle registrations. */
export function askOtherThreads(): void {
  if (performance.now() - lastAsked < LEAST_INTERVAL) return;
  lastAsked = performance.now();
  channel?.postMessage(null);
}
