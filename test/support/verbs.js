// Two connected queue pairs on one device, through pindown/verbs.
import assert from 'node:assert/strict';
import { CompletionQueue, Device, ProtectionDomain, QueuePair } from 'pindown/verbs';

export const everyRight = ['remoteWrite', 'remoteRead', 'remoteAtomic'];

export function openEnd(domain, { depth, ...options } = {}) {
  const queue = new CompletionQueue(domain.device, { depth });
  return { queue, pair: new QueuePair(domain, { sendQueue: queue, access: everyRight, ...options }) };
}

/** The test `t`, if there is one, closes the device when it ends. */
export function loopback(t, { connect, ...options } = {}) {
  const device = new Device();
  t?.after(() => device.close());
  const domain = new ProtectionDomain(device);
  const [near, far] = [openEnd(domain, options), openEnd(domain, options)];
  near.pair.connect(far.pair.endpoint, connect);
  far.pair.connect(near.pair.endpoint, connect);
  return { device, domain, near, far };
}

export const remoteOf = (region, offset = 0) => ({
  address: region.address + BigInt(offset),
  key: region.remoteKey,
});

export async function succeeded(queue) {
  const completion = await queue.wait();
  assert.ifError(completion.error);
  return completion;
}

/** Posts a send request and waits for it to succeed. */
export function perform({ pair, queue }, request) {
  pair.postSend(request);
  return succeeded(queue);
}
