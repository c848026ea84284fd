// The queues of pindown/verbs.
import { QueuePair } from 'pindown/verbs';
import { loopback } from '../support/verbs.js';

const DEPTH = 32_000;

function onLoopback(size, body) {
  async function run(count, measure) {
    const ends = loopback(undefined, { depth: DEPTH, receiveDepth: DEPTH, maxSegments: 1 });
    try {
      await body({ ...ends, count, measure });
    } finally {
      ends.device.close();
    }
  }
  return { size, run };
}

export const verbs = {
  'verbs: posted work': onLoopback(3000, async ({ domain, far, count, measure }) => {
    const segments = [await domain.register(Buffer.alloc(8))];
    await measure(
      () => {
        for (let id = 0; id < count; id++) far.pair.postReceive({ id, segments });
      },
      () => {
        far.pair.fail();
        for (let left = count; left > 0;) left -= far.queue.poll().length;
      },
    );
  }),
  'verbs: completion waiters': onLoopback(3000, ({ near, far, count, measure }) => {
    let waits;
    return measure(
      () => void (waits = Array.from({ length: count }, () => far.queue.wait())),
      async () => {
        for (const wait of waits) {
          far.pair.postReceive({});
          near.pair.postSend({});
          await Promise.all([wait, near.queue.wait()]);
        }
      },
    );
  }),
  'verbs: waiters on one signal': onLoopback(10_000, ({ far, count, measure }) => {
    const controller = new AbortController();
    let waits;
    return measure(
      () => void (waits = Array.from({ length: count }, () => far.queue.wait({ signal: controller.signal }))),
      () => Promise.all([Promise.allSettled(waits), controller.abort()]),
    );
  }),
  'verbs: regions': onLoopback(2000, ({ domain, count, measure }) => {
    const [bytes, regions] = [Buffer.alloc(8), []];
    return measure(
      async () => {
        while (regions.length < count) regions.push(await domain.register(bytes));
      },
      () => regions.forEach((region) => region.close()),
    );
  }),
  'verbs: queue pairs': onLoopback(300, ({ domain, near, count, measure }) => {
    const options = { sendQueue: near.queue, sendDepth: 1, receiveDepth: 1 };
    let pairs;
    return measure(
      () => void (pairs = Array.from({ length: count }, () => new QueuePair(domain, options))),
      () => pairs.forEach((pair) => pair.close()),
    );
  }),
};
