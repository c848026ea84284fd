import {
  integer,
  listOf,
  oneOf,
  optional,
  parseJson,
  printableText as text,
  shape,
} from '../common/schema.js';
import { MAX_EAGER_SIZE, MAX_TIMEOUT, TRANSPORTS } from '../api/options.js';
import { MAX_GIDS, MAX_PORTS, offeredPort } from './ports.js';

// The JSON messages of the control socket.

/** The most paths in one survey. */
export const MAX_PROBES = 128;

const epoch = integer(0, 2 ** 48);
/** From an end that is closing: it drops the messages that end after this position in the stream. */
const taken = optional(integer(0));
const uint24 = integer(0, 2 ** 24 - 1);

/** A port and one of its GIDs, by their places in an offer. */
const pathEnd = shape({ port: integer(0, MAX_PORTS - 1), gid: integer(0, MAX_GIDS - 1) });
const pathName = shape({ dialer: pathEnd, listener: pathEnd });

const MESSAGES = {
  hello: shape({
    transport: oneOf(...TRANSPORTS),
    verify: oneOf(true, false),
    encrypt: oneOf(true, false),
    eagerLimit: integer(0, MAX_EAGER_SIZE),
    window: integer(1),
    peerTimeout: integer(1, MAX_TIMEOUT),
    pageSize: integer(1),
  }),
  /** From a listener, in place of its hello. */
  refusal: shape({ reason: text }),
  offer: shape({
    epoch,
    tries: integer(0),
    received: integer(0),
    taken,
    ports: listOf(offeredPort, MAX_PORTS),
    reason: text,
  }),
  /** Without `ends`, the dialer has no path left to try. */
  path: shape({ epoch, ends: optional(pathName) }),
  survey: shape({
    epoch,
    sequence: uint24,
    probes: listOf(shape({ ends: pathName, number: uint24 }), MAX_PROBES),
  }),
  /** The listener's end of a survey's probe number `index`: a connected queue pair, or the reason why there is none. */
  probe: shape({
    epoch,
    index: integer(0, MAX_PROBES - 1),
    queuePair: optional(shape({ number: uint24, sequence: uint24 })),
    reason: text,
  }),
  surveyed: shape({ epoch }),
  queues: shape({
    epoch,
    packets: uint24,
    chunks: uint24,
    sequence: uint24,
    slots: integer(4, 4096),
    slotSize: oneOf<number>(4096, 8192, 16384, 32768, 65536),
  }),
  ready: shape({ epoch }),
  suspend: shape({ timeout: integer(1, MAX_TIMEOUT) }),
  resume: shape({}),
  goodbye: shape({ taken }),
  abort: shape({ code: text, reason: text, received: integer(0), taken }),
};

type Messages = typeof MESSAGES;
export type ControlMessage<Type extends keyof Messages = keyof Messages> = Type extends unknown
  ? { type: Type } & ReturnType<Messages[Type]>
  : never;

/** How the dialer names a path. */
export type PathName = ReturnType<typeof pathName>;

/** The messages that build a link, which are those that name an epoch. */
export type SetupType = Extract<ControlMessage, { epoch: number }>['type'];

/** Whether a message is one of those. */
export function isSetupMessage(message: ControlMessage): message is ControlMessage<SetupType> {
  return 'epoch' in message;
}

/** Checks every field. Throws ERR_RDMA_PROTOCOL. */
export function parseMessage(body: Buffer): ControlMessage {
  const value = parseJson(body);
  const { type } = shape({ type: oneOf(...(Object.keys(MESSAGES) as (keyof Messages)[])) })(value, 'message');
  return { ...MESSAGES[type](value, type), type } as ControlMessage;
}
