import assert from 'node:assert/strict';
import { debuglog } from 'node:util';
import { nextTick } from '../common/clock.js';
import type { Closing } from './closing.js';
import type { Inbox } from './matching/inbox.js';
import type { RequestParts } from './rpc/requests.js';

/** Whether NODE_DEBUG names `pindown:assert`, as it does in the tests. */
export const CHECKING = debuglog('pindown:assert').enabled;

interface Parts extends RequestParts {
  readonly closing: Closing;
}

function checkInbox(inbox: Inbox): void {
  const { arrivals, receives, count, bytes, bytesAhead, used, freed } = inbox;
  assert.ok(freed <= used, 'more of a window was freed than was used');
  assert.ok(arrivals.size <= count && bytesAhead >= 0 && bytesAhead <= bytes, 'a queue has lost count');
  assert.ok(count > 0 || (bytes === 0 && freed === used), 'an empty queue still counts bytes');
  assert.ok(receives.first?.settled !== true, 'a settled receive is still queued');
  assert.ok(!arrivals.first || !inbox.receiveFor(arrivals.first.tag), 'a message waits beside its receive');
}

function check({ packets, sender, receiver, closing, traffic, link }: Parts): void {
  const { acknowledged, sent, written } = packets.outbox;
  const { dataEnd, messagesEnd } = sender.flushes;
  assert.ok(acknowledged <= sent && sent <= written, 'the positions of the outbox are out of order');
  assert.ok(written % 8 === 0 && packets.received % 8 === 0, 'a stream is not aligned');
  assert.ok(dataEnd <= messagesEnd && messagesEnd <= written, 'a message ends outside the stream');
  assert.ok(Math.min(sender.pending, receiver.pending, traffic.requestsPending) >= 0, 'a call settled twice');
  assert.ok(!sender.idle || sender.pending === 0, 'a send is pending, but in no queue');
  assert.ok(link || (sender.chunks.quiet && receiver.chunks.quiet), 'chunks outlived their link');
  receiver.inboxes.forEach(checkInbox);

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
