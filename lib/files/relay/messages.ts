import { codeOf } from '../../api/errors.js';
import {
  type Check,
  anyText,
  integer,
  listOf,
  oneOf,
  optional,
  parseJson,
  shape,
} from '../../common/schema.js';
import type { Connection } from '../../index.js';
import { PIECE_SIZE } from '../protocol/records.js';

// What is said beside the file protocol in a copy to many hosts. docs/internals/relaying.md explains it.

/** Pieces that a host may have been told of and not yet taken. */
export const WINDOW = 16;
/** The hosts that a plan names. The source is asked after them. */
export const MAX_HOLDERS = 3;
/** An answer has a tag of its own, counted from here, so that one that is late holds up no other. */
export const FIRST_ANSWER_TAG = 16;

const count = integer(0);
const unchecked: Check<unknown> = (value) => value;

const MESSAGES = {
  /** From the source: the host's next piece, and who has it under which number. A `contact` comes once. */
  plan: {
    tag: 8,
    maxSize: 32 * 1024,
    check: shape({
      length: integer(1, PIECE_SIZE),
      sum: anyText,
      holders: listOf(shape({ host: count, number: count, contact: unchecked }), MAX_HOLDERS),
    }),
  },
  /** To the source: the host is done with its oldest piece, or else has had to do without a holder. */
  status: {
    tag: 9,
    maxSize: 8 * 1024,
    check: shape({
      bypassed: optional(shape({ host: count, reason: anyText, isCorrupt: oneOf(true, false) })),
    }),
  },
  /** To a holder or the source, which answers with the bytes, or with none if it does not have them. */
  ask: {
    tag: 10,
    maxSize: 256,
    check: shape({ number: count, tag: integer(FIRST_ANSWER_TAG, 2 ** 32 - 1) }),
  },
  /** From a holder that owes answers. */
  alive: { tag: 11, maxSize: 16, check: shape({}) },
};

type Kind = keyof typeof MESSAGES;

/** A message of the given kind. */
export type RelayMessage<Of extends Kind> = ReturnType<(typeof MESSAGES)[Of]['check']>;

/** Sends a message. A connection that has failed shows in the receives that wait on it. */
export function tell<Of extends Kind>(connection: Connection, kind: Of, message: RelayMessage<Of>): void {
  connection.send(Buffer.from(JSON.stringify(message)), { tag: MESSAGES[kind].tag }).catch(() => undefined);
}

/** Handles the messages of one kind until the connection ends. One that cannot be handled ends it. */
export async function hear<Of extends Kind>(
  connection: Connection,
  kind: Of,
  handle: (message: RelayMessage<Of>) => void | Promise<void>,
): Promise<unknown> {
  const { tag, maxSize, check } = MESSAGES[kind];
  const into = Buffer.allocUnsafeSlow(maxSize);
  try {
    for (;;) {
      const { data } = await connection.receive({ tag, into });
      await handle(check(parseJson(data), kind) as RelayMessage<Of>);
    }
  } catch (error) {
    if (codeOf(error) !== 'ERR_RDMA_CLOSED') connection.destroy();
    return error;
  }
}
