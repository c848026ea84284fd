import { randomFillSync } from 'node:crypto';
import { integer, oneOf, parseJson, shape } from '../../common/schema.js';

export const BENCH_PROTOCOL = { protocol: 'pindown-bench', version: 1 } as const;
export const LARGEST_SIZE = 64 * 1024 * 1024;
/** What the server exposes its pages as. */
export const PAGES_NAME = 'pindown-bench';

const MAX_OUTSTANDING = 64;
const BYTES_OUTSTANDING = 4 * 1024 * 1024;

const round = shape({
  /** For 'expose', the server exposes a copy of its buffers of this size until the next round. */
  kind: oneOf('echo', 'stream', 'expose'),
  size: integer(0, LARGEST_SIZE),
  count: integer(0),
});

/** The client asks for a round, and the server says when it is ready and when a stream has all arrived. */
export type Round = ReturnType<typeof round>;

/** Checks a client's request. Throws ERR_RDMA_PROTOCOL. */
export function decodeRound(data: Buffer): Round {
  return round(parseJson(data), 'round');
}

/** One buffer for each operation kept outstanding. They are reused, so their registrations are too. */
export function buffersFor(size: number): [Buffer, Buffer, ...Buffer[]] {
  const count = Math.min(MAX_OUTSTANDING, Math.floor(BYTES_OUTSTANDING / size));
  const make = () => randomFillSync(Buffer.allocUnsafeSlow(size));
  return [make(), make(), ...Array.from({ length: count - 2 }, make)];
}

/** Does `operate` `count` times, with one under way on each buffer. */
export async function keepOutstanding(
  buffers: readonly Buffer[],
  count: number,
  operate: (buffer: Buffer) => Promise<unknown>,
): Promise<void> {
  let started = 0;
  const operateOn = async (buffer: Buffer) => {
    while (started++ < count) await operate(buffer);
  };
  await Promise.all(buffers.map(operateOn));
}
