/** Yields what `take` gives, one call for each step, until it rejects with an error that `isEnd` knows. */
export function iterate<Item>(
  take: () => Promise<Item>,
  isEnd: (error: unknown) => boolean,
): AsyncIterableIterator<Item> {
  const yielded = (value: Item): IteratorResult<Item> => ({ value, done: false });
  const ended = (error: unknown): IteratorResult<Item> => {
    if (!isEnd(error)) throw error;
    return { value: undefined, done: true };
  };
  // By hand, because an async generator costs several promises a step.
  return {
    next: () => take().then(yielded, ended),
    return: () => Promise.resolve({ value: undefined, done: true }),
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}
