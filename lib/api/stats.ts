import type { Counters } from '../common/counters.js';
import type { Adapters } from '../transport/rdma/device/adapters.js';
import type { Peer } from '../control/peer.js';
import type { ConnectionStats, Stats } from './types.js';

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
    bytes: {
      sent: counters.bytesSent + 0,
      received: counters.bytesReceived + 0,
      copied: counters.bytesCopied + 0,
    },
    verification: { mismatches, repaired },
  };
}

function stateOf({ session, supervisor: { state } }: Peer): ConnectionStats['state'] {
  if (state === 'connecting') return 'recovering';
  return state === 'open' && (session.closing.requested || session.closing.state !== 'open')
    ? 'closing'
    : state;
}

/** A snapshot of what one connection is doing, and waiting for. */
export function readConnectionStats(peer: Peer, reads: number): ConnectionStats {
  const { sender, receiver, requests, link } = peer.session;
  const { obstacle } = sender;
  return {
    state: stateOf(peer),
    pending: { sends: sender.pending, receives: receiver.pending, requests: requests.pending, reads },
    unreceived: { messages: receiver.messages.count, bytes: receiver.messages.bytes },
    ...(obstacle && { sendsWaitFor: obstacle }),
    messages: { sent: sender.sent.messages, received: receiver.received.messages },
    bytes: { sent: sender.sent.bytes + 0, received: receiver.received.bytes + 0 },
    reconnects: peer.reconnects,
    pinnedBytes: link?.pinnedBytes ?? 0,
  };
}
