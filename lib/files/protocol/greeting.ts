import { integer, oneOf, optional, parseJson, shape } from '../../common/schema.js';
import { RdmaError, type Connection } from '../../index.js';

/** A protocol that the command line speaks over a connection. */
export interface Greeting {
  protocol: string;
  /** The oldest version spoken. The first release accepts only its own number here. */
  version: number;
  /** The newest version spoken, where there are several. */
  newest?: number;
  /** What to run at the other end. */
  counterpart: string;
}

function readGreeting(data: Buffer, { protocol, counterpart }: Greeting) {
  const check = shape({ protocol: oneOf(protocol), version: integer(0), newest: optional(integer(0)) });
  try {
    return check(parseJson(data), 'greeting');
  } catch (cause) {
    const message = `The other end is not "${counterpart}". Check the host, the port and what runs there.`;
    throw new RdmaError('ERR_RDMA_PROTOCOL', message, { cause });
  }
}

/** Exchanges the first messages, and resolves to the newest version that both ends speak. */
export async function greet(connection: Connection, ours: Greeting): Promise<number> {
  const { protocol, version, newest } = ours;
  await connection.send(Buffer.from(JSON.stringify({ protocol, version, newest })));
  // Flushed, so that a peer that is about to be turned away can tell why.
  const [{ data }] = await Promise.all([
    connection.receive({ into: Buffer.alloc(4096) }),
    connection.flush().catch(() => undefined),
  ]);
  const theirs = readGreeting(data, ours);
  const agreed = Math.min(newest ?? version, theirs.newest ?? theirs.version);
  if (agreed >= Math.max(version, theirs.version)) return agreed;
  throw new RdmaError(
    'ERR_RDMA_PROTOCOL',
    `The other end speaks version ${theirs.version} of ${protocol}, and this end version ${newest ?? version}. Install the same release of pindown at both.`,
  );
}
