import { createContext } from 'pindown';

const host = '127.0.0.1';
const everyConnection = [];

/** The first connection is the busy one. Each of the others waits for a message that never comes. */
async function openChannel(nextConnection, idleConnections = 0) {
  while (everyConnection.length <= idleConnections) everyConnection.push(await nextConnection());
  const [busy, ...idle] = everyConnection;
  for (const connection of idle) connection.receive().catch(() => {});
  return { send: (bytes) => busy.send(bytes), receive: (into) => busy.receive({ into }) };
}

export async function listen({ context, idleConnections }) {
  const server = await createContext(context).listen({ host, port: 0 });
  return { port: server.address().port, accepted: openChannel(() => server.accept(), idleConnections) };
}

export function connect(port, { context: options, idleConnections }) {
  const context = createContext(options);
  return openChannel(() => context.connect({ host, port }), idleConnections);
}
