import { setTimeout as sleep } from 'node:timers/promises';
import { createContext } from 'pindown';
import { MiB } from '../../units.js';
import { bufferOf, buffersFor, inLanes } from '../buffers.js';
import { clock, exchange, host, job, serving } from '../control.js';

async function memoIfWanted() {
  if (job.hashingEnd !== (serving ? 'sender' : 'receiver')) return undefined;
  return (await import('../checksum-memo.js')).rememberChecksums();
}

export async function openConnections(options) {
  if (job.context.encrypt && process.env.MODEL_NOCOPY)
    (await import('../unmoved-seals.js')).passUnmovedChunks(Number(process.env.MODEL_NOCOPY));
  const context = createContext({ ...job.context, ...options });
  const secret = 'a secret for this benchmark only';
  const server = serving ? await context.listen({ host, port: 0, secret }) : undefined;
  const port = await exchange(server?.address().port);

  async function open() {
    const connection = await (serving ? server.accept() : context.connect({ host, port, secret }));
    if (job.context.transport !== 'tcp' && connection.info.device !== job.port.device)
      throw new Error(`This is not ${job.port.device}.`);
    return connection;
  }

  function check() {
    const stats = context.stats();
    // A limit may refuse registrations. Any other trouble would make the figure one of recovery.
    const refusals = job.memlock ? 0 : stats.registrationFailures;
    if (stats.verification.mismatches + stats.reconnects + refusals > 0)
      throw new Error(JSON.stringify(stats));
  }

  return { context, open, check };
}

export async function pindown() {
  const memo = await memoIfWanted();
  // A peer with a memo may share a CPU with the end that is measured, so it must not spin.
  const { context, open, check } = await openConnections(memo && { checksumThreads: 0, poll: 'event' });
  let connection = await open();
  const idle = [];
  while (idle.length < (job.idleConnections ?? 0)) idle.push(await open());
  // Each waits for a message that never comes.
  for (const each of idle) each.receive().catch(() => {});

  function plainRoundTrips(size) {
    const [data, into] = [bufferOf(size), Buffer.alloc(size)];
    async function echo(count) {
      for (let at = 0; at < count; at++) await connection.send((await connection.receive({ into })).data);
    }
    async function ping(count) {
      const times = new Float64Array(count);
      for (let at = 0, last = performance.now(); at < count; at++) {
        await connection.send(data);
        await connection.receive({ into });
        times[at] = -last + (last = performance.now());
      }
      return times;
    }
    return serving ? echo : ping;
  }

  function requests(size) {
    if (serving) {
      void connection.serve(({ data }) => data);
      return () => {};
    }
    const [data, into] = [bufferOf(size), Buffer.alloc(size)];
    return async (count) => {
      const times = new Float64Array(count);
      for (let at = 0, last = performance.now(); at < count; at++) {
        await connection.request(data, { into });
        times[at] = -last + (last = performance.now());
      }
      return times;
    };
  }

  return {
    roundTrips: job.requests ? requests : plainRoundTrips,

    stream(size) {
      const fresh = serving ? () => connection.receive() : () => connection.send(Buffer.alloc(size));
      if (job.fresh || (job.allocates && serving)) return (count) => inLanes(size, count, fresh);
      const buffers = buffersFor(size);
      for (const { buffer } of buffers) memo?.buffers.add(buffer);
      const operate = serving
        ? (at) => connection.receive({ into: buffers[at % buffers.length] })
        : (at) => connection.send(buffers[at % buffers.length]);
      return (count) => inLanes(size, count, operate);
    },

    /** The receiver gives the time at which each message arrived. */
    longThenShort() {
      const messages = [bufferOf(512 * MiB), bufferOf(40_000)];
      const receive = (into, tag) => connection.receive({ into, tag }).then(clock);
      const send = (data, tag) => connection.send(data, { tag });
      return () => Promise.all(messages.map(serving ? receive : send));
    },

    /** The pages are scattered over four times as much memory, and no two in a batch are neighbours. */
    async reads(size) {
      const pages = 4 * job.batch;
      if (serving) {
        await context.expose('pages', bufferOf(pages * size, { isSource: true }));
        return () => {};
      }
      const into = bufferOf(job.footprint, { isSource: false });
      const placeOf = (page) => into.subarray((page * size) % into.length).subarray(0, size);
      const batches = Array.from({ length: 8 }, (_, shift) =>
        Array.from({ length: job.batch }, (_, index) => ({
          offset: ((4 * index * 101 + shift) % pages) * size,
          into: placeOf(shift * job.batch + index),
        })),
      );
      let remote;
      return async (count) => {
        remote ??= await connection.open('pages');
        for (let at = 0; at < count; at++) await remote.read(batches[at % batches.length]);
        if (!remote.oneSided) throw new Error('The reads were not one-sided.');
      };
    },

    /** The message that ends the wait is sent at the end of the pause. */
    pause() {
      const waiting = () => connection.receive().then(() => {});
      return serving
        ? waiting
        : (milliseconds) => sleep(milliseconds).then(() => connection.send(Buffer.alloc(0)));
    },

    /** An end with a memo gives the bytes that it did not hash on the old connection. */
    reconnect: () => async () => {
      await connection.close();
      connection = await open();
      const remembered = memo?.bytesRemembered;
      if (memo) memo.bytesRemembered = 0;
      return remembered;
    },

    check,
    close: () => context.close(),
  };
}
