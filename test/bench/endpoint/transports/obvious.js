// The programs that a newcomer writes first: one await at a time, and no `into`. The same code runs over pindown and
// over node:net, which frames its messages with a length and checks nothing.
import { pipeline } from 'node:stream/promises';
import { job, serving } from '../control.js';
import { openSocket } from './net.js';
import { openConnections } from './pindown.js';

/** Zeros, because the model does not move large payloads. Every page is written, as a real producer's would be. */
export const make = (size) => Buffer.allocUnsafe(size).fill(0);

/** Each kind of traffic, over anything that has `send`, `receive` and `stream`. */
export function programs(peer) {
  async function take(size) {
    if ((await peer.receive()).data.length !== size) throw new Error('A message has the wrong size.');
  }

  const oneWay = (size, next) => async (count) => {
    while (count--) await (serving ? take(size) : peer.send(next()));
  };

  return {
    newBuffers: (size) => oneWay(size, () => make(size)),

    oneBuffer(size) {
      const data = make(size);
      return oneWay(size, () => data);
    },

    echo(size) {
      const data = make(size);
      return async (count) => {
        while (count--) {
          if (serving) await take(size);
          await peer.send(data);
          if (!serving) await take(size);
        }
      };
    },

    piped: (size) => async (count) => {
      function* chunks() {
        while (count--) yield make(size);
      }
      if (!serving) return pipeline(chunks, peer.stream());
      let bytes = 0;
      for await (const { length } of peer.stream()) bytes += length;
      if (bytes !== count * size) throw new Error('The stream has the wrong length.');
    },
  };
}

export async function obviousPindown() {
  const { open, check, context } = await openConnections();
  return { ...programs(await open()), check, close: () => context[Symbol.asyncDispose]() };
}

export async function obviousNet() {
  const socket = await openSocket();

  async function* messages() {
    let [data, filled, isHeader] = [Buffer.allocUnsafe(4), 0, true];
    for await (const chunk of socket) {
      for (let at = 0; at < chunk.length;) {
        const copied = chunk.copy(data, filled, at);
        at += copied;
        if ((filled += copied) < data.length) continue;
        if (!isHeader) yield { data };
        [data, filled, isHeader] = [Buffer.allocUnsafe(isHeader ? data.readUInt32LE() : 4), 0, !isHeader];
      }
    }
  }

  const send = (data) =>
    new Promise((resolve) => {
      const header = Buffer.allocUnsafe(4);
      header.writeUInt32LE(data.length);
      socket.cork();
      socket.write(header);
      socket.write(data, resolve);
      socket.uncork();
    });

  const incoming = messages();
  return programs({ send, receive: async () => (await incoming.next()).value, stream: () => socket });
}

/** The ceiling: the sender makes its buffers, and sends nothing. */
export const obviousAlone = () => ({
  [job.traffic]: (size) => (count) => {
    while (!serving && count--) make(size);
  },
});
