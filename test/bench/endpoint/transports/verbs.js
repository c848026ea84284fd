// A bare loop through pindown/verbs: no promise, checksum or matching.
import { bufferOf } from '../buffers.js';
import { exchange, job, serving } from '../control.js';

export async function verbs() {
  const { CompletionQueue, Device, ProtectionDomain, QueuePair } = await import('pindown/verbs');
  const device = new Device(job.port.device);
  const [domain, queue] = [new ProtectionDomain(device), new CompletionQueue(device)];
  const pair = new QueuePair(domain, { sendQueue: queue, port: job.port.number });
  const [data, into] = [await domain.register(bufferOf(64)), await domain.register(Buffer.alloc(64))];
  const receive = { segments: [into] };
  const [loud, quiet] = [true, false].map((signaled) => ({ segments: [data], signaled }));
  for (let at = 0; at < 16; at++) pair.postReceive(receive);
  pair.connect(await exchange(pair.endpoint));

  let sent = 0;
  // The receive is posted again after the send, as C programs do.
  function send() {
    pair.postSend(++sent % 8 === 0 ? loud : quiet);
    pair.postReceive(receive);
  }
  function take() {
    for (let got = false; !got;) {
      for (const { error, opcode } of queue.poll()) {
        if (error) throw error;
        got ||= opcode === 'receive';
      }
    }
  }
  function echo(count) {
    for (let at = 0; at < count; at++) {
      take();
      send();
    }
  }
  function ping(count) {
    const times = new Float64Array(count);
    for (let at = 0, last = performance.now(); at < count; at++) {
      send();
      take();
      times[at] = -last + (last = performance.now());
    }
    return times;
  }
  return { roundTrips: () => (serving ? echo : ping) };
}
