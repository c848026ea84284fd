import { RdmaError, type Connection } from '../index.js';
import { decodeJson, encodeJson, integerField } from './json-message.js';

export interface Service {
  protocol: string;
  version: number;
  /** What to run at the other end. */
  counterpart: string;
}

/** Each end's first message names its protocol and version. */
export async function greet(connection: Connection, service: Service): Promise<void> {
  const { protocol, version, counterpart } = service;
  await connection.send(encodeJson({ protocol, version }));
  // Flushed, so that a peer that is about to be turned away can tell why.
  const [{ data }] = await Promise.all([
    connection.receive({ into: Buffer.alloc(4096) }),
    connection.flush().catch(() => undefined),
  ]);
  const greeting = decodeJson(data);
  if (greeting.protocol !== protocol) {
    throw new RdmaError(
      'ERR_RDMA_PROTOCOL',
      `The other end is not "${counterpart}". Check the host, the port and what runs there.`,
    );
  }
  const theirs = integerField(greeting, 'version');
  if (theirs !== version) {
    throw new RdmaError(
      'ERR_RDMA_PROTOCOL',
      `The other end speaks version ${theirs} of ${protocol}, and this end version ${version}. Install the same release of pindown at both.`,
    );
  }
}
