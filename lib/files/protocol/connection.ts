import { Deferred } from '../../common/deferred.js';

/** What a transfer needs of a `Connection`. */
export interface TransferConnection {
  send(bytes: Buffer, options?: { tag?: number }): Promise<void>;
  receive(options: { tag?: number; into: Buffer }): Promise<{ data: Buffer }>;
  flush(): Promise<void>;
  close(): Promise<void>;
  destroy(): void;
}

interface Waiting<Result> {
  bytes: Buffer;
  settled: Deferred<Result>;
}

/** The messages of one tag, in one direction. */
interface Queues {
  sends: Waiting<void>[];
  receives: Waiting<{ data: Buffer }>[];
}

/** What one end has been sent, by tag. */
class Mailbox {
  readonly #byTag = new Map<number, Queues>();
  #failure: Error | undefined;

  /** Resolves once the bytes have been taken. */
  send(bytes: Buffer, tag: number): Promise<void> {
    const settled = new Deferred<void>();
    this.#queuesOf(tag).sends.push({ bytes, settled });
    this.#deliver(tag);
    return settled.promise;
  }

  receive(bytes: Buffer, tag: number): Promise<{ data: Buffer }> {
    const settled = new Deferred<{ data: Buffer }>();
    this.#queuesOf(tag).receives.push({ bytes, settled });
    this.#deliver(tag);
    return settled.promise;
  }

  close(): void {
    this.#failure ??= new Error('The other end of the copy has stopped.');
    for (const tag of this.#byTag.keys()) this.#deliver(tag);
  }

  #queuesOf(tag: number): Queues {
    const queues = this.#byTag.get(tag) ?? { sends: [], receives: [] };
    this.#byTag.set(tag, queues);
    return queues;
  }

  #deliver(tag: number): void {
    const { sends, receives } = this.#queuesOf(tag);
    for (let sent, receive; (sent = sends[0]) && (receive = receives.shift()); sends.shift()) {
      receive.settled.resolve({ data: receive.bytes.subarray(0, sent.bytes.copy(receive.bytes)) });
      sent.settled.resolve();
    }
    if (this.#failure)
      for (const { settled } of [...sends.splice(0), ...receives.splice(0)]) settled.reject(this.#failure);
  }
}

/** The two ends of a copy within this process. A message costs one copy, and no socket, checksum or cipher. */
export function localPair(): [TransferConnection, TransferConnection] {
  const [one, other] = [new Mailbox(), new Mailbox()];
  const destroy = () => [one, other].forEach((mailbox) => mailbox.close());
  const end = (ours: Mailbox, theirs: Mailbox): TransferConnection => ({
    send: (bytes, { tag = 0 } = {}) => theirs.send(bytes, tag),
    receive: ({ tag = 0, into }) => ours.receive(into, tag),
    flush: () => Promise.resolve(),
    close: () => Promise.resolve(destroy()),
    destroy,
  });
  return [end(one, other), end(other, one)];
}
