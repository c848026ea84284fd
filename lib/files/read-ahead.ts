/** Maps in order, with up to `width` calls under way. `prepare` must not reject. */
export async function* readAhead<Item, Result>(
  items: Iterable<Item> | AsyncIterable<Item>,
  width: number,
  prepare: (item: Item) => Promise<Result>,
): AsyncGenerator<Result> {
  const started: Promise<Result>[] = [];
  for await (const item of items) {
    started.push(prepare(item));
    const oldest = started.length === width ? started.shift() : undefined;
    if (oldest) yield await oldest;
  }
  for (const result of started) yield await result;
}
