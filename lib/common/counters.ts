/**
 * Starts a count of bytes. V8 takes -0 for a double, where a count from 0 would have all the code that touches it
 * compiled again on passing 2 GiB. Add 0 before showing one.
 */
export const NO_BYTES_YET = -0;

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
  bytesSent = NO_BYTES_YET;
  bytesReceived = NO_BYTES_YET;
  bytesCopied = NO_BYTES_YET;
  mismatches = 0;
  repaired = 0;
}
