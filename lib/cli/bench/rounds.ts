import { randomFillSync } from 'node:crypto';
import { choiceField, decodeJson, integerField } from '../../files/json-message.js';

export const BENCH_PROTOCOL = { protocol: 'pindown-bench', version: 1 } as const;
export const LARGEST_SIZE = 64 * 1024 * 1024;

const MOST_OUTSTANDING = 64;
const BYTES_OUTSTANDING = 4 * 1024 * 1024;

/** The client asks for a round, and the server says when it is ready and when a stream has all arrived. */
export interface Round {
  kind: 'echo' | 'stream';
  size: number;
  count: number;
}

export function decodeRound(data: Buffer): Round {
  const fields = decodeJson(data);
  return {
    kind: choiceField(fields, 'kind', ['echo', 'stream'] as const),
    size: integerField(fields, 'size', LARGEST_SIZE),
    count: integerField(fields, 'count'),
  };
}

/** One buffer for each operation kept outstanding. They are reused, so their registrations are too. */
export function buffersFor(size: number): [Buffer, Buffer, ...Buffer[]] {
  const count = Math.min(MOST_OUTSTANDING, Math.floor(BYTES_OUTSTANDING / size));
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
  const lane = async (buffer: Buffer) => {
    while (started++ < count) await operate(buffer);
  };
  await Promise.all(buffers.map(lane));
}
