// Lets go of the adapter in the middle of a transfer, as a checkpoint needs, and then carries on.
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { createContext } from 'pindown';

const [job, store] = [createContext(), createContext()];
const server = await store.listen({ host: '127.0.0.1', port: 0 });
const connection = await job.connect({ host: '127.0.0.1', port: server.address().port });
const peer = await server.accept();

const state = randomBytes(16 * 2 ** 20);
const transfer = Promise.all([peer.receive(), connection.send(state)]);

await job.suspend({ timeout: 60_000 });
console.log(`suspended, with ${job.stats().pinnedBytes} bytes pinned`);
// This is where `criu dump` would run.

for (let tries = 1; ; tries++) {
  try {
    await job.resume();
    break;
  } catch (error) {
    // The context is still suspended, and nothing is lost.
    if (error.code !== 'ERR_RDMA_PIN_LIMIT' || tries === 10) throw error;
    await sleep(1000);
  }
}

const [message] = await transfer;
console.log(`resumed, and the message is ${message.data.equals(state) ? 'exact' : 'wrong'}`);
await Promise.all([job.close(), store.close()]);
