import assert from 'node:assert/strict';
import { debuglog } from 'node:util';
import { nextTick } from '../common/clock.js';
import type { Closing } from './closing.js';
import type { Inbox } from './matching/inbox.js';
import type { Transfer } from './rendezvous/transfer.js';
import type { RequestParts } from './rpc/requests.js';
import type { Send } from './sending/send.js';

/** Whether NODE_DEBUG names `pindown:assert`, as it does in the tests. */
export const CHECKING = debuglog('pindown:assert').enabled;

interface Parts extends RequestParts {
  readonly closing: Closing;
}

function checkInbox(inbox: Inbox): void {
  const { arrivals, receives, count, bytes, used, freed } = inbox;
  assert.ok(freed <= used, 'more of a window was freed than was used');
  assert.ok(arrivals.size <= count, 'a queue has lost count');
  assert.ok(count > 0 || (bytes === 0 && freed === used), 'an empty queue still counts bytes');
  assert.ok(receives.first?.settled !== true, 'a settled receive is still queued');
  assert.ok(!arrivals.first || !inbox.receiveFor(arrivals.first.tag), 'a message waits beside its receive');
}

function checkTransfer({
  state,
  size,
  verified,
  missing,
  chunksOut,
  buffersOut,
  receive,
  ahead,
}: Transfer): void {
  const unverified = missing.reduce((sum, { length }) => sum + length, 0);
  assert.ok(
    state === 'announced' || state === 'moving' || state === 'stopping',
    `a ${state} message has no verdict`,
  );
  assert.ok(buffersOut >= 0 && buffersOut <= chunksOut, 'a message has lost count of its chunks');
  if (state === 'stopping') return assert.ok(chunksOut > 0, 'a dropped message waits for nothing');
  assert.ok(
    chunksOut > 0 ? verified + unverified < size : verified + unverified === size,
    'a range has gone astray',
  );
  assert.equal(state === 'moving', receive !== undefined || ahead, 'a message moves for nobody');
}

function checkSend({ state, source, buffersOut, grantsOwed }: Send): void {
  assert.ok(state !== 'queued' && state !== 'settled', `a ${state} send waits for a verdict`);
  assert.ok(buffersOut >= 0 && grantsOwed >= 0, 'a send has lost count of its chunks');
  assert.equal(source === undefined, state === 'abandoned', 'a send has settled out of turn');
  assert.ok(source !== undefined || buffersOut === 0, 'the link has the buffer of a settled send');
}

function check({ packets, sender, receiver, closing, traffic, link }: Parts): void {
  const { acknowledged, sent, written } = packets.outbox;
  const { dataEnd, messagesEnd } = sender.flushes;
  assert.ok(acknowledged <= sent && sent <= written, 'the positions of the outbox are out of order');
  assert.ok(written % 8 === 0 && packets.received % 8 === 0, 'a stream is not aligned');
  assert.ok(dataEnd <= messagesEnd && messagesEnd <= written, 'a message ends outside the stream');
  assert.ok(Math.min(sender.pending, receiver.pending, traffic.requestsPending) >= 0, 'a call settled twice');
  assert.ok(!sender.idle || sender.pending === 0, 'a send is pending, but in no queue');
  assert.ok(link || (sender.large.chunks.quiet && receiver.large.chunks.quiet), 'chunks outlived their link');
  receiver.inboxes.forEach(checkInbox);
  const { bytesAhead } = receiver.large;
  assert.ok(bytesAhead >= 0 && bytesAhead <= receiver.messages.bytes, 'the intake has lost count');
  // A long queue of announcements would make every step slow.
  if (receiver.large.undecided.size <= 64)
    for (const each of receiver.large.undecided.values()) checkTransfer(each);
  if (sender.large.announced.size <= 64) for (const each of sender.large.announced.values()) checkSend(each);

  const { state, refusal, receiveRefusal, declining } = closing;
  assert.ok(state === 'open' || state === 'draining' || refusal, 'a closing end accepts sends');
  assert.ok((state !== 'ended' && state !== 'leaving') || sender.idle, 'a send is unsettled after the end');
  assert.ok(!receiveRefusal || receiver.messages.receives.size === 0, 'a receive waits after the end');
  assert.ok(!declining || receiver.messages.count === 0, 'a closing end has queued a message');
}

/** What must hold between any two steps. A breach is an uncaught exception, which no test can take for a lost peer. */
export function checkInvariants(session: Parts): void {
  try {
    check(session);
  } catch (error) {
    nextTick(() => {
      throw error;
    });
  }
}
