/** A queue of short-lived items. An array's `shift` would move every other item, and tell the collector of each. */
export class Ring<Item> {
  length = 0;
  /** Their number is zero or a power of two. */
  #cells: (Item | undefined)[] = [];
  #head = 0;

  at(index: number): Item | undefined {
    return index < this.length ? this.#cells[this.#cellOf(index)] : undefined;
  }

  push(item: Item): void {
    if (this.length === this.#cells.length) this.#grow();
    this.#cells[this.#cellOf(this.length++)] = item;
  }

  shift(): Item | undefined {
    if (this.length === 0) return undefined;
    const item = this.#cells[this.#head];
    this.#cells[this.#head] = undefined;
    this.#head = this.#cellOf(1);
    this.length--;
    return item;
  }

  #grow(): void {
    this.#cells = Array.from({ length: Math.max(8, this.length * 2) }, (_, index) => this.at(index));
    this.#head = 0;
  }

  #cellOf(index: number): number {
    return (this.#head + index) & (this.#cells.length - 1);
  }
}
