import { RdmaError, type Connection } from '../../index.js';

/** A protocol that the command line speaks over a connection. */
export interface Greeting {
  protocol: string;
  /** What to run at the other end. */
  counterpart: string;
}

/** Exchanges the first messages, which tell one command from another. The connection has compared releases. */
export async function greet(connection: Connection, { protocol, counterpart }: Greeting): Promise<void> {
  await connection.send(Buffer.from(protocol));
  // Flushed, so that a peer that is about to be turned away can tell why.
  const [{ data }] = await Promise.all([
    connection.receive({ into: Buffer.alloc(4096) }),
    connection.flush().catch(() => undefined),
  ]);
  if (data.toString() === protocol) return;
  const message = `The other end is not "${counterpart}". Check the host, the port and what runs there.`;
  throw new RdmaError('ERR_RDMA_PROTOCOL', message);
}
