import type { Counters } from './common/counters.js';
import type { Adapters } from './carriers/rdma/adapters.js';
import type { Stats } from './types.js';

/** A snapshot of a context's counters and levels. */
export function readStats(counters: Counters, { budget, memories }: Adapters): Stats {
  const total = (level: 'entries' | 'bytes') => memories.reduce((sum, { cache }) => sum + cache[level], 0);
  const { hits, misses, evictions, eager, rendezvous, mismatches, repaired } = counters;
  return {
    pinnedBytes: budget.used,
    pinLimit: budget.limit,
    registrationFailures: counters.registrationFailures,
    reconnects: counters.reconnects,
    cache: { entries: total('entries'), bytes: total('bytes'), hits, misses, evictions },
    messages: { sent: counters.messagesSent, received: counters.messagesReceived, eager, rendezvous },
    bytes: { sent: counters.bytesSent, received: counters.bytesReceived, copied: counters.bytesCopied },
    verification: { mismatches, repaired },
  };
}
