import { protocolError } from '../errors.js';
import { MAX_EAGER_SIZE, MAX_TIMEOUT, TRANSPORTS } from '../settings.js';

// The JSON messages of the TCP socket. Unknown fields are ignored, so that later releases can add some.

type Check<Value> = (value: unknown, name: string) => Value;
type Checked<Fields> = { [Key in keyof Fields]: Fields[Key] extends Check<infer Value> ? Value : never };

function invalid(name: string): never {
  throw protocolError(`its ${name} is missing or out of range`);
}

function integer(least: number, most = Number.MAX_SAFE_INTEGER): Check<number> {
  return (value, name) =>
    typeof value === 'number' && Number.isInteger(value) && value >= least && value <= most
      ? value
      : invalid(name);
}

function oneOf<const Choice>(...choices: readonly Choice[]): Check<Choice> {
  return (value, name) => choices.find((choice) => choice === value) ?? invalid(name);
}

function matching(pattern: RegExp): Check<string> {
  return (value, name) => (typeof value === 'string' && pattern.test(value) ? value : invalid(name));
}

function listOf<Item>(check: Check<Item>, most: number): Check<Item[]> {
  return (value, name) =>
    Array.isArray(value) && value.length <= most ? value.map((item) => check(item, name)) : invalid(name);
}

function shape<Fields extends Record<string, Check<unknown>>>(fields: Fields): Check<Checked<Fields>> {
  return (value, name) => {
    if (typeof value !== 'object' || value === null) invalid(name);
    const entries = Object.entries(fields).map(([key, check]) => [
      key,
      check(Reflect.get(value, key), `${name}.${key}`),
    ]);
    return Object.fromEntries(entries) as Checked<Fields>;
  };
}

export const MAX_TEXT = 1000;
export const MAX_PORTS = 64;
export const MAX_GIDS = 16;

/** It ends up in error messages, so it must not be able to drive a terminal. */
const text: Check<string> = (value, name) =>
  typeof value === 'string' ? value.slice(0, MAX_TEXT).replace(/\p{C}/gu, '?') : invalid(name);
const epoch = integer(0, 2 ** 48);
const uint24 = integer(0, 2 ** 24 - 1);

const gid = shape({
  index: integer(0, 255),
  gid: matching(/^[0-9a-f]{32}$/),
  type: oneOf('ib', 'roce-v1', 'roce-v2'),
  /** Leading bits that name its subnet. */
  prefix: integer(0, 128),
  /** Whether it is this end's address on the TCP socket. */
  socket: oneOf(true, false),
});

const port = shape({
  device: text,
  port: integer(1, 255),
  mtu: oneOf<number>(256, 512, 1024, 2048, 4096),
  lid: integer(0, 0xffff),
  maxMessageSize: integer(4096),
  gids: listOf(gid, MAX_GIDS),
});

const MESSAGES = {
  versions: shape({ versions: listOf(integer(1), 64) }),
  hello: shape({
    role: oneOf('dialer', 'listener'),
    nonce: matching(/^[0-9a-f]{32}$/),
    transport: oneOf(...TRANSPORTS),
    verify: oneOf(true, false),
    eagerLimit: integer(0, MAX_EAGER_SIZE),
    window: integer(1),
    peerTimeout: integer(1, MAX_TIMEOUT),
    pageSize: integer(1),
  }),
  proof: shape({}),
  offer: shape({
    epoch,
    tries: integer(0),
    received: integer(0),
    ports: listOf(port, MAX_PORTS),
    reason: text,
  }),
  queues: shape({
    epoch,
    control: uint24,
    bulk: uint24,
    sequence: uint24,
    slots: integer(4, 4096),
    slotSize: oneOf<number>(4096, 8192, 16384, 32768, 65536),
  }),
  ready: shape({ epoch }),
  suspend: shape({ timeout: integer(1, MAX_TIMEOUT) }),
  resume: shape({}),
  goodbye: shape({}),
  abort: shape({ code: text, reason: text, received: integer(0) }),
};

type Messages = typeof MESSAGES;
export type SideMessage<Type extends keyof Messages = keyof Messages> = Type extends unknown
  ? { type: Type } & ReturnType<Messages[Type]>
  : never;
export type OfferedPort = ReturnType<typeof port>;
export type OfferedGid = ReturnType<typeof gid>;

export function parseMessage(body: Buffer): SideMessage {
  let value: unknown;
  try {
    value = JSON.parse(body.toString());
  } catch {
    throw protocolError('it sent a message that is not JSON');
  }
  const { type } = shape({ type: oneOf(...(Object.keys(MESSAGES) as (keyof Messages)[])) })(value, 'message');
  return { ...MESSAGES[type](value, type), type } as SideMessage;
}
