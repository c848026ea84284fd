import { SessionDuplex, isEndOfIteration, type Done } from './session-duplex.js';

/** What `stream()` gives: raw bytes, where a cut-off never looks like an end. */
export class ConnectionStream extends SessionDuplex {
  protected readonly writesBehind = true;
  #piped = false;

  constructor(...parameters: ConstructorParameters<typeof SessionDuplex>) {
    super(...parameters);
    this.once('pipe', () => (this.#piped = true));
  }

  protected endConnection(error: Error | null, done: Done): void {
    const verified = this.writableFinished && (error === null || this.readableEnded);
    // A stream that was only ever read, and to its end, has nothing that could be cut off.
    const onlyRead =
      isEndOfIteration(error) &&
      this.readableEnded &&
      !this.#piped &&
      this.bytesWritten + this.writableLength === 0;
    // The close is then a courtesy that cannot lose anything.
    if (verified || onlyRead) this.rdmaSession.close().catch(() => undefined);
    else this.rdmaSession.destroy();
    done(error);
  }

  protected writeFailed(error: Error, done: Done): void {
    done(error);
  }

  protected endFailed(error: Error, done: Done): void {
    done(error);
  }

  protected readError(error: Error): Error {
    return error;
  }

  /** Whoever listens learns that the stream was cut short, but the application's own act must not crash it. */
  protected closedLocally(error: Error): void {
    // The event comes a tick later, by when the present listeners may have gone.
    if (this.listenerCount('error') > 0) this.once('error', () => undefined).destroy(error);
    else this.destroy();
  }
}
