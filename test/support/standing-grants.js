import { systemClock } from '../../dist/common/clock.js';
import { ChunkReceiver } from '../../dist/protocol/rendezvous/chunk-receiver.js';
import { STANDING_TIME } from '../../dist/protocol/rendezvous/incoming.js';
import { transfer } from './connected.js';
import { pattern } from './pattern.js';

/**
 * Has `far` give `near` a standing grant for a message of about `size`. The result's `taken` then says whether the next
 * message went into it. However slow the machine is, the grant is not revoked before that message is announced.
 */
export async function underStandingGrant(t, { near, far }, size, { revocable = false } = {}) {
  const { after } = systemClock;
  const held = [];
  const timers = t.mock.method(systemClock, 'after', (delay, callback) =>
    after(delay, delay === STANDING_TIME && !revocable ? () => held.push(callback) : callback),
  );
  for (let round = 0; round < 2; round++) await transfer(near, far, pattern(size, round));
  const grant = {};
  const { announced } = ChunkReceiver.prototype;
  const spy = t.mock.method(ChunkReceiver.prototype, 'announced', function (message) {
    announced.call(this, message);
    grant.taken = message.chunksOut > 0;
    spy.mock.restore();
  });
  timers.mock.restore();
  return grant;
}
