// node rpc-client.mjs HOST: calls the methods of rpc-server.mjs.
import { createContext } from 'pindown';

const [UPPER_CASE, SLEEP] = [0, 1];

const context = createContext();
const connection = await context.connect({ host: process.argv[2], port: 7472 });

async function call(tag, text, timeout = 10_000) {
  return String(await connection.request(Buffer.from(text), { tag, signal: AbortSignal.timeout(timeout) }));
}

// A request that times out leaves nothing behind, however many do.
const slow = await Promise.allSettled(Array.from({ length: 100 }, () => call(SLEEP, '60000', 100)));
console.log(`${slow.filter(({ reason }) => reason?.name === 'TimeoutError').length} timed out`);

console.log(await Promise.all([call(UPPER_CASE, 'one'), call(UPPER_CASE, 'two')]));
await call(7, '').catch((error) => console.log(`${error.code}: ${error.message}`));

await context.close();
