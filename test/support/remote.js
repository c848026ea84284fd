// A connection whose other end is a script, in a child process or a worker.
import { createContext } from 'pindown';
import { host } from './connected.js';

/** `start(port)` starts the peer, which dials. `body` gets the accepted connection, the peer and the context. */
export async function withRemote(options, start, body) {
  const context = createContext(options);
  try {
    const server = await context.listen({ host, port: 0 });
    const peer = start(server.address().port);
    return await body(await server.accept({ signal: AbortSignal.timeout(60_000) }), peer, context);
  } finally {
    await context[Symbol.asyncDispose]();
  }
}
