// What ranks tell each other in JSON, and how they name each other.
import { RdmaError, type RdmaErrorCode, concerning, messageOf } from '../api/errors.js';
import type { Connection } from '../api/types.js';
import {
  type Check,
  MAX_TEXT,
  integer,
  matching,
  optional,
  parseJson,
  printableText,
  shape,
} from '../common/schema.js';

/** Where a rank listens. It has no `host` if that is rank 0's, which each rank reaches in its own way. */
export const memberShape = shape({
  name: printableText,
  host: optional(printableText),
  port: integer(1, 65535),
  secret: printableText,
});
export type Member = ReturnType<typeof memberShape>;

/** An error that one rank has met, for all to throw. */
export const faultShape = shape({
  code: matching(/^ERR_RDMA_[A-Z_]{1,30}$/) as Check<RdmaErrorCode>,
  /** Completes a sentence, and names the rank. */
  clause: printableText,
  peer: optional(printableText),
});
export type Fault = ReturnType<typeof faultShape>;

/** The fault for a rank's own `error`, after words that say whose it is. */
export function faultOf(words: string, error: unknown): Fault {
  const { code = 'ERR_RDMA_PEER_LOST', peer } = error instanceof RdmaError ? error : {};
  return {
    code,
    clause: `${words}. ${messageOf(error)}`.slice(0, MAX_TEXT),
    ...(peer !== undefined && { peer }),
  };
}

/** The error for a fault, whose message begins with `opening`. */
export function errorOf(opening: string, { code, clause, peer }: Fault, cause?: unknown): RdmaError {
  const error = new RdmaError(code, `${opening}: ${clause}`, { cause });
  return peer === undefined ? error : concerning(peer, error);
}

export function sendJson(connection: Connection, value: unknown, tag?: number): Promise<void> {
  return connection.send(Buffer.from(JSON.stringify(value)), { tag });
}

export async function receiveJson<Value>(
  connection: Connection,
  check: Check<Value>,
  options?: { tag?: number; into?: Buffer; signal?: AbortSignal },
): Promise<Value> {
  return check(parseJson((await connection.receive(options)).data), 'message');
}

/** Waits for `work`, however it ends, but for no longer than `patience` milliseconds. */
export async function awaitBriefly(work: Promise<unknown>, patience = 1000): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  await Promise.race([
    Promise.allSettled([work]),
    new Promise((resolve) => (timer = setTimeout(resolve, patience))),
  ]);
  clearTimeout(timer);
}
