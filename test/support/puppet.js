// The parent's side of fixtures/puppet.js.
import { startChild } from './child.js';
import { host } from './connected.js';

/** Takes the options of `startChild`. `call(name, ...args)` runs a command, and rejects if the child ends first. */
export function startPuppet(options) {
  const child = startChild(new URL('fixtures/puppet.js', import.meta.url), options);
  const calls = [];
  async function relay() {
    for (;;) {
      const { id, result, error } = await child.receive();
      if (error === undefined) calls[id].resolve(result);
      else calls[id].reject(Object.assign(new Error(), error));
    }
  }
  relay().catch((error) => calls.forEach(({ reject }) => reject(error)));

  const call = (name, ...args) =>
    new Promise((resolve, reject) => child.send({ id: calls.push({ resolve, reject }) - 1, name, args }));
  return {
    ...child,
    call,
    /** Has the child dial `server`, and resolves to this process's end. */
    async join(server, contextOptions) {
      await call('connect', contextOptions, { host, port: server.address().port });
      return server.accept();
    },
    async finish() {
      await call('close');
      await child.succeeded();
    },
  };
}

/** Runs `body` with `context`, its `server` and `puppet(options)`, and ends them all however that ends. */
export async function withPuppets(context, body) {
  const started = [];
  const puppet = (options) => started[started.push(startPuppet(options)) - 1];
  try {
    await body({ context, server: await context.listen({ host, port: 0 }), puppet });
  } finally {
    await context[Symbol.asyncDispose]();
    await Promise.all(started.map((each) => each.kill()));
  }
}
