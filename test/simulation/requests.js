// The requests of one end of a story, and the handler that answers them at the other.
import assert from 'node:assert/strict';
import { Channel } from '../../dist/wire/frames.js';
import { assertPattern, pattern } from '../support/pattern.js';
import { track } from './network.js';

const LIMIT = 120_000;

export class Calls {
  calls = [];
  #caller;
  #server;
  #random;
  #unanswered = [];
  #served;

  constructor(caller, server) {
    this.#caller = caller;
    this.#server = server;
    this.#random = caller.random;
  }

  #size() {
    return this.#random.below(this.#random.pick([100, 6000, 150_000]));
  }

  /** The tag tells which call it is. */
  request(signal) {
    const { session, returned } = this.#caller;
    const tag = this.calls.length;
    const data = pattern(this.#size(), tag);
    const into = this.#random.chance(0.5) ? new Uint8Array(LIMIT) : undefined;
    const reply = session.requests.call(Channel.requests, [data], tag, into, LIMIT, signal);
    const call = track(reply, ({ state, value }) => {
      if (state === 'resolved') assertPattern(value, call.replySize, 1000 + tag);
      returned.add(data.fill(0).buffer);
      if (into) returned.add(into.fill(0x77).buffer);
    });
    this.calls.push(Object.assign(call, { size: data.length, into, handled: 0 }));
    if (this.#random.chance(0.7)) this.serve();
  }

  serve() {
    const handle = ({ tag, data }) => {
      const call = this.calls[tag];
      assert.equal(++call.handled, 1);
      call.request = data;
      const reply = [pattern((call.replySize = this.#size()), 1000 + tag)];
      if (this.#random.chance(0.1)) throw new Error('refused');
      return this.#random.chance(0.5)
        ? reply
        : new Promise((resolve) => this.#unanswered.push(() => resolve(reply)));
    };
    const serving = {
      concurrency: this.#random.pick([1, 64]),
      limit: LIMIT,
      handle,
      toViews: (views) => views,
    };
    this.#served ??= track(this.#server.session.services[Channel.requests].serve(serving));
  }

  /** Returns whether a handler was waiting. */
  answerOne() {
    const [answer] = this.#unanswered.splice(this.#random.below(this.#unanswered.length + 1) - 1, 1);
    answer?.();
    return answer !== undefined;
  }

  check() {
    assert.notEqual(this.#served?.state, 'pending');
    for (const [tag, { state, value, size, into, handled, request }] of this.calls.entries()) {
      assert.notEqual(state, 'pending');
      assert.ok(handled <= 1);
      assert.ok(handled === 0 || !value.retryable, 'a request that was handled is called retryable');
      if (handled > 0) assertPattern(request, size, tag);
      if (into) assert.ok(Buffer.alloc(LIMIT, 0x77).equals(into), 'a settled request wrote to its buffer');
      if (state === 'rejected')
        assert.match(value.code ?? value, /^aborted$|CLOSED|CONNECT|PEER_LOST|INTEGRITY|TOO_LARGE|REMOTE/);
      if (value.code === 'ERR_RDMA_REMOTE') assert.equal(value.message, 'refused');
    }
  }
}
