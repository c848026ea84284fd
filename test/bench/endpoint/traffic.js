// One end's half of each kind of traffic, over a channel with `send(bytes)` and `receive(into)`.
import { assertPattern, pattern } from '../../support/pattern.js';

async function inLanes(depth, count, step) {
  let started = 0;
  async function lane(_, index) {
    while (started++ < count) await step(index);
  }
  await Promise.all(Array.from({ length: depth }, lane));
}

/** With `fresh`, every message is copied into a new buffer to be sent, and arrives in a new buffer. */
export function prepareTraffic(channel, { role, size, depth, fresh }) {
  const isSender = role === 'sender';
  const payload = pattern(size);
  const receipt = Buffer.alloc(1);
  const destinations = fresh
    ? []
    : Array.from({ length: isSender ? 1 : depth }, () => Buffer.allocUnsafeSlow(size).fill(0));
  let lastMessage;

  return {
    isSender,

    /** Ends, at the sender too, only when the last message has been received. */
    async stream(count) {
      if (isSender) {
        await inLanes(depth, count, () => channel.send(fresh ? Buffer.from(payload) : payload));
        await channel.receive(receipt);
      } else {
        await inLanes(depth, count, (lane) => (lastMessage = channel.receive(destinations[lane])));
        await channel.send(receipt);
      }
    },

    async roundTrip() {
      if (isSender) await channel.send(payload);
      await (lastMessage = channel.receive(destinations[0]));
      if (!isSender) await channel.send(payload);
    },

    async check() {
      const message = await lastMessage;
      if (message) assertPattern(message.data, size);
    },
  };
}
