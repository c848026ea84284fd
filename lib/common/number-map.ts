const SLOTS = 256;

/**
 * A map for keys that count upwards and mostly leave soon. A `Map` would keep making new tables, which V8 chains
 * together, so that every value outlives the young generation.
 */
export class NumberMap<Value> {
  size = 0;
  // Made at first use, since most connections never need most of their maps.
  #keys: Float64Array | undefined;
  #values: (Value | undefined)[] = [];
  /** Entries whose slots a later key has taken, roughly the oldest first. */
  #displaced: Map<number, Value> | undefined;

  get(key: number): Value | undefined {
    const slot = key & (SLOTS - 1);
    return this.#keys?.[slot] === key ? this.#values[slot] : this.#displaced?.get(key);
  }

  set(key: number, value: Value): void {
    const slot = key & (SLOTS - 1);
    const keys = this.#keys ?? this.#allocate();
    const held = keys[slot] as number;
    if (held !== key) {
      if (this.#displaced?.has(key) === true) {
        this.#displaced.set(key, value);
        return;
      }
      if (held >= 0) (this.#displaced ??= new Map()).set(held, this.#values[slot]);
      keys[slot] = key;
      this.size++;
    }
    this.#values[slot] = value;
  }

  /** Returns whether the key was there. */
  delete(key: number): boolean {
    const slot = key & (SLOTS - 1);
    if (key >= 0 && this.#keys?.[slot] === key) {
      this.#keys[slot] = -1;
      this.#values[slot] = undefined;
    } else if (this.#displaced?.delete(key) !== true) {
      return false;
    } else if (this.#displaced.size === 0) {
      this.#displaced = undefined;
    }
    this.size--;
    return true;
  }

  /** Roughly in the order of the keys. Entries may be deleted meanwhile. */
  *values(): Generator<Value> {
    yield* this.#displaced?.values() ?? [];
    for (const key of this.#keys?.toSorted() ?? []) {
      const value = this.get(key);
      if (value !== undefined) yield value;
    }
  }

  clear(): void {
    this.#keys = this.#displaced = undefined;
    this.#values = [];
    this.size = 0;
  }

  #allocate(): Float64Array {
    this.#values = Array.from<Value | undefined>({ length: SLOTS });
    return (this.#keys = new Float64Array(SLOTS).fill(-1));
  }
}
