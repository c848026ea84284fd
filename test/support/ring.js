import { test } from 'node:test';
import { startChild } from './child.js';
import { MiB } from './connected.js';

const script = new URL('fixtures/ring-rank.js', import.meta.url);

/** Each rank is a process, which on RDMA may pin only 8 MiB. */
export function sendFirstTest(transport, ranks, mebibytes) {
  test(`${transport}: ${ranks} ranks that all send ${mebibytes} MiB before they receive finish`, async () => {
    const memlock = transport === 'rdma' ? 8 * MiB : undefined;
    const children = Array.from({ length: ranks }, (_, rank) =>
      startChild(script, {
        args: [JSON.stringify({ transport, rank, ranks, size: mebibytes * MiB })],
        memlock,
      }),
    );
    const ports = await Promise.all(children.map((child) => child.receive()));
    for (const [rank, child] of children.entries()) child.send(ports[(rank + 1) % ranks]);
    await Promise.all(children.map((child) => child.succeeded()));
  });
}
