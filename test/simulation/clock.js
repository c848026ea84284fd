/** A clock that moves only when the scheduler fires a timer. */
export class SimulatedClock {
  #time = 0;
  #timers = new Set();

  now() {
    return this.#time;
  }

  after(delay, callback) {
    const timer = { due: this.#time + delay, callback };
    this.#timers.add(timer);
    return () => this.#timers.delete(timer);
  }

  nextTurn(callback) {
    this.after(0, callback);
  }

  get timers() {
    return this.#timers.size;
  }

  /** A step that fires the next timer, if that is due within `horizon` milliseconds. */
  steps(horizon) {
    const [timer] = [...this.#timers].sort((one, other) => one.due - other.due);
    if (timer === undefined || timer.due - this.#time > horizon) return [];
    return [
      () => {
        this.#timers.delete(timer);
        this.#time = timer.due;
        timer.callback();
      },
    ];
  }

  /** Lets time pass in which nothing else happens. */
  tick(milliseconds) {
    const until = this.#time + milliseconds;
    for (let fire; ([fire] = this.steps(until - this.#time)).length > 0;) fire();
    this.#time = until;
  }
}
