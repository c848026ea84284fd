import { greet } from '../../files/greeting.js';
import type { Connection } from '../../index.js';
import { BENCH_PROTOCOL, buffersFor, decodeRound, keepOutstanding } from './rounds.js';

const ACKNOWLEDGEMENT = Buffer.alloc(0);

/** Plays the far end of each round, until the client closes. */
export async function answerRounds(connection: Connection): Promise<void> {
  await greet(connection, { ...BENCH_PROTOCOL, counterpart: 'pindown bench HOST' });
  let buffers = buffersFor(0);
  for await (const { data } of connection) {
    const { kind, size, count } = decodeRound(data);
    if (buffers[0].length !== size) buffers = buffersFor(size);
    await connection.send(ACKNOWLEDGEMENT);
    if (kind === 'echo') {
      await keepOutstanding([buffers[0]], count, async (into) => {
        await connection.send((await connection.receive({ into })).data);
      });
    } else {
      await keepOutstanding(buffers, count, (into) => connection.receive({ into }));
      await connection.send(ACKNOWLEDGEMENT);
    }
  }
}
