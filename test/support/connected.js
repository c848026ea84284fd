// Both ends of a connection in this process, each with a context of its own.
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { createContext } from 'pindown';

export const KiB = 2 ** 10;
export const MiB = 2 ** 20;
export const host = '127.0.0.1';

/** `near` dials and `far` accepts. `farOptions` replaces `options` at the far end. */
export async function connected(options = {}, farOptions = options) {
  const [nearContext, farContext] = [createContext(options), createContext(farOptions)];
  const dispose = () => Promise.all([nearContext, farContext].map((each) => each[Symbol.asyncDispose]()));
  try {
    const server = await farContext.listen({ host, port: 0 });
    const near = await nearContext.connect({
      host,
      port: server.address().port,
      timeout: 60_000,
      allowReads: true,
    });
    return { near, far: await server.accept(), nearContext, farContext, server, dispose };
  } catch (error) {
    await dispose();
    throw error;
  }
}

/** Runs `body` with a connected pair, and disposes of it however that ends. */
export async function withPair(options, body, farOptions = options) {
  const pair = await connected(options, farOptions);
  try {
    return await body(pair);
  } finally {
    await pair.dispose();
  }
}

/** Runs `body` with one more context, and disposes of it however that ends. */
export async function withContext(transport, body) {
  const context = createContext({ transport });
  try {
    return await body(context);
  } finally {
    await context[Symbol.asyncDispose]();
  }
}

/** Sends `data` and resolves to the message that it arrives as. */
export async function transfer(from, to, data, receiveOptions, sendOptions) {
  const [message] = await Promise.all([to.receive(receiveOptions), from.send(data, sendOptions)]);
  return message;
}

/** For `assert.rejects`: `coded('CLOSED')`. */
export const coded = (code, more) => ({ name: 'RdmaError', code: `ERR_RDMA_${code}`, ...more });

/** Whether `promise` is still pending after a pause that is long enough for it to have settled. */
export async function stillPending(promise, pause = 200) {
  const pending = Symbol('pending');
  return (await Promise.race([promise.catch(() => {}), sleep(pause, pending)])) === pending;
}

/** Checks on every turn of the event loop, so it can catch a transfer in mid-flight. */
export async function until(condition) {
  while (!condition()) await setImmediate();
}
