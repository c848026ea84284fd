// Runs a batch of traffic at both ends at once. A transport has a method for each kind of traffic, which takes a size,
// prepares its buffers, and returns this end's half as a function of a count. It may have `check` and `close`.
import { clock, exchange, hear, tell } from './control.js';

function cpuMilliseconds() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

/** Returns a function that stops a 10 ms timer, and gives the longest that it went without firing. */
function watchTimer() {
  let [previous, longest] = [clock(), 0];
  const tick = () => (longest = Math.max(longest, -previous + (previous = clock())));
  const timer = setInterval(tick, 10);
  return () => {
    clearInterval(timer);
    return tick();
  };
}

export class Batches {
  #transport;
  #prepared = new Map();

  constructor(transport) {
    this.#transport = transport;
  }

  async #prepare({ traffic, size }) {
    const key = `${traffic} ${size}`;
    if (!this.#prepared.has(key)) this.#prepared.set(key, await this.#transport[traffic](size));
    return this.#prepared.get(key);
  }

  /** Returns a function that waits for `work`, and gives when it ended and what it cost. */
  #observe({ withTimer }) {
    const [began, cpu, stopTimer] = [clock(), cpuMilliseconds(), withTimer && watchTimer()];
    return async (work) => {
      const result = await work;
      const ended = clock();
      return {
        began,
        ended,
        result,
        longestGap: stopTimer?.(),
        cpu: () => (100 * (cpuMilliseconds() - cpu)) / (clock() - began),
      };
    };
  }

  async serve() {
    for (let order; (order = await hear());) {
      const run = await this.#prepare(order);
      const finish = this.#observe(order);
      tell('ready');
      const outcome = await finish(run(order.count));
      // An end that has nothing to do is watched until the other has finished.
      await hear();
      tell({ ...outcome, cpu: outcome.cpu() });
      this.#transport.check?.();
    }
    await this.#transport.close?.();
  }

  /** Resolves to the milliseconds until both ends had finished, and to what each end saw. */
  async run(order) {
    const run = await this.#prepare(order);
    await exchange(order);
    const finish = this.#observe(order);
    const outcome = await finish(run(order.count));
    const near = { ...outcome, cpu: outcome.cpu() };
    const far = await exchange('done');
    this.#transport.check?.();
    return { took: Math.max(near.ended, far.ended) - near.began, near, far };
  }

  async end() {
    tell(null);
    await this.#transport.close?.();
  }
}
