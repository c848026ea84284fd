import { RdmaError } from '../../index.js';
import type { TransferConnection } from './connection.js';

/** A protocol that the command line speaks over a connection. */
export interface Greeting {
  protocol: string;
  /** What to run at the other end. */
  counterpart: string;
}

/** Exchanges the first messages, which tell one command from another. The connection has compared releases. */
export async function greet(
  connection: TransferConnection,
  { protocol, counterpart }: Greeting,
): Promise<void> {
  const [{ data }] = await Promise.all([
    connection.receive({ into: Buffer.alloc(4096) }),
    // Flushed, so that a peer that is about to be turned away can tell why.
    connection.send(Buffer.from(protocol)).then(() => connection.flush().catch(() => undefined)),
  ]);
  if (data.toString() === protocol) return;
  const message = `The other end is not "${counterpart}". Check the host, the port and what runs there.`;
  throw new RdmaError('ERR_RDMA_PROTOCOL', message);
}
