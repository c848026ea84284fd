/** Runs a bounded number of tasks at once. */
export class Tasks {
  readonly #running = new Set<Promise<void>>();
  readonly #limit: number;
  readonly #onFailure: (error: unknown) => void;
  #onVacancy: (() => void) | undefined;

  constructor(limit: number, onFailure: (error: unknown) => void) {
    this.#limit = limit;
    this.#onFailure = onFailure;
  }

  /** Adds `task`, which is under way. The result resolves when it has ended, and never rejects. */
  add(task: Promise<void>): Promise<void> {
    const ended = task.catch(this.#onFailure).finally(() => {
      this.#running.delete(ended);
      this.#onVacancy?.();
    });
    this.#running.add(ended);
    return ended;
  }

  /** Waits until there is room for another. For one caller at a time. */
  async vacancy(): Promise<void> {
    while (this.#running.size >= this.#limit) await new Promise<void>((wake) => (this.#onVacancy = wake));
  }

  async settle(): Promise<void> {
    await Promise.all(this.#running);
  }
}
