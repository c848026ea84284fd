/**
 * Starts a count of bytes. V8 takes -0 for a double, where a count from 0 would have all the code that touches it
 * compiled again on passing 2 GiB. Add 0 before showing one.
 */
export const NO_BYTES_YET = -0;

/** What the application has moved, by one connection or by all those of a context. */
export class Traffic {
  messagesSent = 0;
  messagesReceived = 0;
  bytesSent = NO_BYTES_YET;
  bytesReceived = NO_BYTES_YET;
  requestsSent = 0;
  requestsPending = 0;
  requestsServed = 0;
  requestsFailed = 0;
  reads = 0;
  bytesRead = NO_BYTES_YET;
  readonly #total: Traffic | undefined;

  /** Whatever is counted here is counted in `total` too. */
  constructor(total?: Traffic) {
    this.#total = total;
  }

  messageSent(size: number): void {
    this.messagesSent++;
    this.bytesSent += size;
    this.#total?.messageSent(size);
  }

  messageReceived(size: number): void {
    this.messagesReceived++;
    this.bytesReceived += size;
    this.#total?.messageReceived(size);
  }

  requestSent(size: number): void {
    this.requestsSent++;
    this.requestsPending++;
    this.bytesSent += size;
    this.#total?.requestSent(size);
  }

  /** Without the size of a reply, it has failed. */
  requestSettled(replySize: number | undefined): void {
    this.requestsPending--;
    if (replySize === undefined) this.requestsFailed++;
    else this.bytesReceived += replySize;
    this.#total?.requestSettled(replySize);
  }

  requestServed(size: number): void {
    this.requestsServed++;
    this.bytesReceived += size;
    this.#total?.requestServed(size);
  }

  replySent(size: number): void {
    this.bytesSent += size;
    this.#total?.replySent(size);
  }

  read(size: number): void {
    this.reads++;
    this.bytesRead += size;
    this.#total?.read(size);
  }
}

/** The parts of `stats()` that only grow. One context's layers all count into one of these. */
export class Counters {
  readonly traffic = new Traffic();
  registrationFailures = 0;
  reconnects = 0;
  hits = 0;
  misses = 0;
  evictions = 0;
  eager = 0;
  rendezvous = 0;
  bytesCopied = NO_BYTES_YET;
  mismatches = 0;
  repaired = 0;
}
