import { greet } from '../../files/protocol/greeting.js';
import type { Connection, Context, Exposure } from '../../index.js';
import { BENCH_PROTOCOL, PAGES_NAME, buffersFor, decodeRound, keepOutstanding } from './rounds.js';

const ACKNOWLEDGEMENT = Buffer.alloc(0);

/** Plays the far end of each round, until the client closes. */
export async function answerRounds(connection: Connection, context: Context): Promise<void> {
  await greet(connection, { ...BENCH_PROTOCOL, counterpart: 'pindown bench HOST' });
  let buffers = buffersFor(0);
  let exposure: Exposure | undefined;
  try {
    for await (const { data } of connection) {
      const { kind, size, count } = decodeRound(data);
      await exposure?.close();
      if (buffers[0].length !== size) buffers = buffersFor(size);
      if (kind === 'expose') exposure = await context.expose(PAGES_NAME, Buffer.concat(buffers));
      await connection.send(ACKNOWLEDGEMENT);
      if (kind === 'echo') {
        await keepOutstanding([buffers[0]], count, async (into) => {
          await connection.send((await connection.receive({ into })).data);
        });
      } else if (kind === 'stream') {
        await keepOutstanding(buffers, count, (into) => connection.receive({ into }));
        await connection.send(ACKNOWLEDGEMENT);
      }
    }
  } finally {
    await exposure?.close();
  }
}
