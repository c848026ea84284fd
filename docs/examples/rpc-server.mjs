// node rpc-server.mjs [HOST]: answers requests on port 7472. The tag names the method.
import { setTimeout as sleep } from 'node:timers/promises';
import { createContext } from 'pindown';

const methods = [
  ({ data }) => Buffer.from(String(data).toUpperCase()),
  // The signal fires when the caller gives up, so the work can stop too.
  ({ data, signal }) => sleep(Number(String(data)), undefined, { signal }),
];

function handle(request) {
  const method = methods[request.tag];
  if (method === undefined) throw new Error(`There is no method ${request.tag}.`);
  return method(request);
}

const context = createContext();
const server = await context.listen({ host: process.argv[2], port: 7472 });
process.once('SIGINT', () => context.close());
console.log('listening');

for await (const connection of server) {
  connection.serve(handle).catch((error) => console.error(`A client was lost: ${error.message}`));
}
