/** The parts of `stats()` that only grow. One context's layers all count into one of these. */
export class Counters {
  registrationFailures = 0;
  reconnects = 0;
  hits = 0;
  misses = 0;
  evictions = 0;
  messagesSent = 0;
  messagesReceived = 0;
  eager = 0;
  rendezvous = 0;
  bytesSent = 0;
  bytesReceived = 0;
  bytesCopied = 0;
  mismatches = 0;
  repaired = 0;
}
