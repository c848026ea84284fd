// Concurrent requests on one connection. The tag pairs each reply with its request.
import { setTimeout as sleep } from 'node:timers/promises';
import { createContext } from 'pindown';

async function serve(connection) {
  const replies = [];
  for await (const { tag, data } of connection) {
    const reply = async () => {
      if (String(data) === 'slow') await sleep(1000);
      await connection.send(Buffer.from(String(data).toUpperCase()), { tag });
    };
    // The client may have closed by the time a reply is ready.
    replies.push(reply().catch((error) => console.log(`reply ${tag} was not sent: ${error.code}`)));
  }
  await Promise.all(replies);
}

let nextTag = 0;

async function request(connection, text, timeout) {
  const options = { tag: nextTag++, signal: AbortSignal.timeout(timeout) };
  // A reply that comes after its timeout stays queued. A long-lived client drops it with discard({ tag }).
  const [reply] = await Promise.all([
    connection.receive(options),
    connection.send(Buffer.from(text), options),
  ]);
  return String(reply.data);
}

const context = createContext();
const server = await context.listen({ host: '127.0.0.1', port: 0 });
const client = await context.connect({ host: '127.0.0.1', port: server.address().port });
const serving = serve(await server.accept());

console.log(await Promise.all([request(client, 'one', 10_000), request(client, 'two', 10_000)]));
await request(client, 'slow', 100).catch((error) => console.log(`slow: ${error.name}`));

await client.close();
await serving;
await context.close();
