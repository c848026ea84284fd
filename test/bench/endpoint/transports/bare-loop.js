// The ceiling for large messages that are awaited one at a time: only what the guarantees need, straight on the addon.
// Both ends hash each chunk, the receiver gives its verdict, and the message gets an ArrayBuffer of its own from the
// pool. There is no promise, matching, frame or event loop.
import { CompletionQueue, Device, ProtectionDomain, QueuePair } from 'pindown/verbs';
import { CompletionCell, addon } from '../../../../dist/binding/addon.js';
import { Opcode, SendFlag, WorkList } from '../../../../dist/binding/work-list.js';
import { ReceivePool } from '../../../../dist/memory/receive-pool.js';
import { MiB } from '../../units.js';
import { exchange, job, serving } from '../control.js';
import { make } from './obvious.js';

const [SENT, ARRIVED] = [0, 1];
const LOCAL_WRITE = 1;

export async function bareLoop() {
  const { size } = job;
  const { checksum } = addon();
  const length = Math.min(size, MiB);
  const device = new Device(job.port.device);
  const [domain, queue] = [new ProtectionDomain(device), new CompletionQueue(device)];
  const pair = new QueuePair(domain, { sendQueue: queue, port: job.port.number });
  pair.connect(await exchange(pair.endpoint));

  const regions = new Map();
  const sums = new BigUint64Array(size / length);
  const sumBytes = new Uint8Array(sums.buffer);
  const [work, completions] = [new WorkList(), new Float64Array(64 * CompletionCell.cells)];
  let arrived = 0;

  function add(id, bytes, offset, count, flags) {
    if (!regions.has(bytes)) regions.set(bytes, domain.native.register(bytes, LOCAL_WRITE));
    work.add(id, Opcode.send, flags);
    work.segment(regions.get(bytes).id, offset, count);
  }
  const postReceives = () => pair.native.postReceive(work.cells, work.take());
  function send(bytes, offset, count, flags) {
    add(SENT, bytes, offset, count, flags);
    pair.native.postSend(work.cells, work.take());
  }
  function take() {
    while (arrived === 0) {
      const end = queue.native.poll(completions, 8192) * CompletionCell.cells;
      for (let at = 0; at < end; at += CompletionCell.cells) {
        if (completions[at + CompletionCell.status] !== 0) throw new Error('A request failed.');
        arrived += completions[at + CompletionCell.id];
      }
    }
    arrived--;
  }

  function receiver() {
    const pool = new ReceivePool(() => {});
    function grant() {
      const block = pool.take(size);
      for (let index = 0; index < sums.length; index++) {
        add(ARRIVED, block.bytes, index * length, length);
        add(ARRIVED, sumBytes, index * 8, 8);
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
          if (sum !== sums[index]) throw new Error('A chunk is damaged.');
        }
        next = grant();
        send(sumBytes, 0, 8, SendFlag.signaled | SendFlag.inline);
        pool.lend(block, size);
      }
    };
  }

  function sender() {
    const data = make(size);
    return (count) => {
      while (count--) {
        add(ARRIVED, sumBytes, 0, 8);
        postReceives();
        for (let index = 0, offset = 0; offset < size; index++, offset += length) {
          send(data, offset, length, 0);
          sums[index] = checksum(data, offset, offset + length, 0, offset);
          send(sumBytes, index * 8, 8, SendFlag.signaled | SendFlag.inline);
        }
        take();
      }
    };
  }

  return { oneBuffer: serving ? receiver : sender };
}
