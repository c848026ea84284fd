import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { createContext } from 'pindown';
import { startChild } from '../support/child.js';
import { MiB, host } from '../support/connected.js';
import { assertPattern } from '../support/pattern.js';

for (const ending of ['end', 'close']) {
  test(`an unreferenced stream keeps the process alive through its ${ending}`, async (t) => {
    const context = createContext({ transport: 'tcp' });
    t.after(() => context[Symbol.asyncDispose]());
    const server = await context.listen({ host, port: 0 });
    const script = new URL('fixtures/unreferenced-stream.js', import.meta.url);
    const child = startChild(script, { args: [server.address().port, ending] });
    const stream = (await server.accept()).stream();
    assertPattern(await buffer(stream.iterator({ destroyOnReturn: false })), MiB);
    await child.succeeded();
  });
}
