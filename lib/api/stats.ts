import type { Counters, Traffic } from '../common/counters.js';
import type { Adapters } from '../transport/rdma/device/adapters.js';
import type { Peer } from '../control/peer.js';
import type { ConnectionStats, Stats } from './types.js';

function readTraffic(traffic: Traffic): Pick<ConnectionStats, 'messages' | 'requests' | 'reads' | 'bytes'> {
  return {
    messages: { sent: traffic.messagesSent, received: traffic.messagesReceived },
    requests: { sent: traffic.requestsSent, served: traffic.requestsServed, failed: traffic.requestsFailed },
    reads: { calls: traffic.reads, bytes: traffic.bytesRead + 0 },
    bytes: { sent: traffic.bytesSent + 0, received: traffic.bytesReceived + 0 },
  };
}

/** A snapshot of a context's counters and levels. */
export function readStats(counters: Counters, { budget, memories }: Adapters): Stats {
  const total = (level: 'entries' | 'bytes') => memories.reduce((sum, { cache }) => sum + cache[level], 0);
  const { hits, misses, evictions, eager, rendezvous, mismatches, repaired } = counters;
  const traffic = readTraffic(counters.traffic);
  return {
    pinnedBytes: budget.used,
    pinLimit: budget.limit,
    registrationFailures: counters.registrationFailures,
    reconnects: counters.reconnects,
    cache: { entries: total('entries'), bytes: total('bytes'), hits, misses, evictions },
    ...traffic,
    messages: { ...traffic.messages, eager, rendezvous },
    bytes: { ...traffic.bytes, copied: counters.bytesCopied + 0 },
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
  const { sender, receiver, traffic, link } = peer.session;
  const { obstacle } = sender;
  return {
    state: stateOf(peer),
    pending: {
      sends: sender.pending + sender.copiedAhead,
      receives: receiver.pending,
      requests: traffic.requestsPending,
      reads,
    },
    unreceived: { messages: receiver.messages.count, bytes: receiver.messages.bytes },
    ...(obstacle && { sendsWaitFor: obstacle }),
    ...readTraffic(traffic),
    reconnects: peer.reconnects,
    pinnedBytes: link?.pinnedBytes ?? 0,
  };
}
