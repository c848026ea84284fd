import { readlinkSync } from 'node:fs';
import {
  type Check,
  anyText,
  base64Bytes,
  integer,
  listOf,
  matching,
  oneOf,
  optional,
  parseJson,
  shape,
} from '../../common/schema.js';
import { checkPlace } from '../../files/relay/place.js';
import { bootId } from '../../files/fs/file-system.js';
import { checkCopyOptions } from '../../files/options.js';

// What the two ends of `pindown sync` say through ssh, as lines of JSON. The far end says hello, gets a
// request, and answers with where it listens. Then it gives signs of life, until the near end hangs up.

const MAX_ARGUMENTS = 2 ** 20;
const randomText = matching(/^[0-9a-f]{64}$/);

/** Its form never changes, so that any two releases can name each other. */
const hello = shape({ release: anyText });

const request = shape({
  /** The far end's. A relay is one of many receivers. */
  role: oneOf('sender', 'receiver', 'relay'),
  paths: listOf(base64Bytes, MAX_ARGUMENTS),
  job: checkCopyOptions,
  /** The flags that hold for both ends. */
  options: shape({
    ...{ host: optional(anyText), port: optional(anyText), transport: optional(anyText) },
    ...{ pkey: optional(anyText), 'traffic-class': optional(anyText), 'service-level': optional(anyText) },
    'no-encrypt': optional(oneOf(true)),
  }),
  /** Admits the connection. */
  secret: randomText,
  network: anyText,
});

/** Where a far end listens. With a `network`, those that are in it can use loopback. */
const listening = shape({
  port: integer(1, 65535),
  addresses: listOf(anyText, 64),
  network: optional(anyText),
});

/** All that another host needs to connect to a far end. */
export const checkContact = shape({ host: anyText, listening, secret: randomText });
export type Contact = ReturnType<typeof checkContact>;

const answer = shape({
  listening: optional(listening),
  /** A relay's destination. */
  place: optional(checkPlace),
  error: optional(shape({ message: anyText, code: optional(anyText) })),
});

/** What the near end asks of the far end. */
export type SyncRequest = ReturnType<typeof request>;

const reader =
  <Value>(check: Check<Value>, name: string) =>
  (line: string) =>
    check(parseJson(Buffer.from(line)), name);

/** Each checks one line, and throws ERR_RDMA_PROTOCOL. */
export const readLine = {
  hello: reader(hello, 'hello'),
  request: reader(request, 'request'),
  answer: reader(answer, 'answer'),
};

/** The line that carries a request. */
export function requestLine({ paths, ...rest }: SyncRequest): string {
  return `${JSON.stringify({ ...rest, paths: paths.map((path) => path.toString('base64')) })}\n`;
}

/** Equal for two processes that share a loopback interface. Empty where that cannot be known. */
export function networkIdentity(): string {
  return bootId() && `${bootId()} ${readlinkSync('/proc/self/ns/net')}`;
}
