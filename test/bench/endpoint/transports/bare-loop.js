// Ceilings: only what the guarantees need, straight on the addon. Both ends hash each message, the receiver of a large
// one gives its verdict, and each gets an ArrayBuffer of its own. There is no matching, frame or event loop.
import { CompletionQueue, Device, ProtectionDomain, QueuePair } from 'pindown/verbs';
import { CompletionCell, addon } from '../../../../dist/binding/addon.js';
import { Opcode, SendFlag, WorkList } from '../../../../dist/binding/work-list.js';
import { ReceivePool } from '../../../../dist/memory/receive-pool.js';
import { MiB } from '../../units.js';
import { exchange, job, serving } from '../control.js';
import { make, programs } from './obvious.js';

const [SENT, ARRIVED] = [0, 1];
const LOCAL_WRITE = 1;
const INLINE = SendFlag.signaled | SendFlag.inline;
const { checksum } = addon();

async function openLink() {
  const device = new Device(job.port.device);
  const [domain, queue] = [new ProtectionDomain(device), new CompletionQueue(device)];
  const pair = new QueuePair(domain, { sendQueue: queue, port: job.port.number });
  pair.connect(await exchange(pair.endpoint));

  const regions = new Map();
  const [work, completions] = [new WorkList(), new Float64Array(64 * CompletionCell.cells)];
  let arrived = 0;

  function add(id, bytes, offset, count, flags) {
    if (!regions.has(bytes)) regions.set(bytes, domain.native.register(bytes, LOCAL_WRITE));
    work.add(id, Opcode.send, flags);
    work.segment(regions.get(bytes).id, offset, count);
  }

  return {
    expect: (bytes, offset, count) => add(ARRIVED, bytes, offset, count),
    postReceives: () => pair.native.postReceive(work.cells, work.take()),
    send(bytes, offset, count, flags) {
      add(SENT, bytes, offset, count, flags);
      pair.native.postSend(work.cells, work.take());
    },
    /** Spins until the oldest receive has been filled. */
    take() {
      while (arrived === 0) {
        const end = queue.native.poll(completions, 8192) * CompletionCell.cells;
        for (let at = 0; at < end; at += CompletionCell.cells) {
          if (completions[at + CompletionCell.status] !== 0) throw new Error('A request failed.');
          arrived += completions[at + CompletionCell.id];
        }
      }
      arrived--;
    },
  };
}

function compare(sum, expected) {
  if (sum !== expected) throw new Error('A message is damaged.');
}

/** One large message at a time, into the pool, with no promise. */
function oneBuffer({ expect, postReceives, send, take }, size) {
  const length = Math.min(size, MiB);
  const sums = new BigUint64Array(size / length);
  const sumBytes = new Uint8Array(sums.buffer);

  function receiver() {
    const pool = new ReceivePool(() => {});
    function grant() {
      const block = pool.take(size);
      for (let index = 0; index < sums.length; index++) {
        expect(block.bytes, index * length, length);
        expect(sumBytes, index * 8, 8);
      }
      postReceives();
      return block;
    }
    let next = grant();
    return (count) => {
      while (count--) {
        const block = next;
        for (let index = 0, offset = 0; offset < size; index++, offset += length) {
          take();
          const sum = checksum(block.bytes, offset, offset + length, 0, offset);
          take();
          compare(sum, sums[index]);
        }
        next = grant();
        send(sumBytes, 0, 8, INLINE);
        pool.lend(block, size);
      }
    };
  }

  function sender() {
    const data = make(size);
    return (count) => {
      while (count--) {
        expect(sumBytes, 0, 8);
        postReceives();
        for (let index = 0, offset = 0; offset < size; index++, offset += length) {
          send(data, offset, length, 0);
          sums[index] = checksum(data, offset, offset + length, 0, offset);
          send(sumBytes, index * 8, 8, INLINE);
        }
        take();
      }
    };
  }

  return serving ? receiver() : sender();
}

/** Small messages, each in a packet with its checksum, under the newcomer's own loop. */
function echo({ expect, postReceives, send, take }, size) {
  const [outgoing, incoming] = [Buffer.alloc(8 + size), Buffer.alloc(8 + size)];
  const [outgoingSum, incomingSum] = [outgoing, incoming].map(
    ({ buffer }) => new BigUint64Array(buffer, 0, 1),
  );
  const peer = {
    async send(data) {
      outgoing.set(data, 8);
      outgoingSum[0] = checksum(outgoing, 8, outgoing.length, 0, 0);
      send(outgoing, 0, outgoing.length, SendFlag.signaled);
    },
    async receive() {
      expect(incoming, 0, incoming.length);
      postReceives();
      take();
      compare(checksum(incoming, 8, incoming.length, 0, 0), incomingSum[0]);
      return { data: new Uint8Array(incoming.subarray(8)) };
    },
  };
  return programs(peer).echo(size);
}

export async function bareLoop() {
  const link = await openLink();
  return { oneBuffer: (size) => oneBuffer(link, size), echo: (size) => echo(link, size) };
}
