import { List, type Linked } from '../../common/list.js';

/** The tag of a receive that takes any message. */
export const ANY_TAG = -1;

export interface IndexNode<Item> extends Linked<IndexNode<Item>> {
  readonly item: Item;
}

/** Not a base class, because V8 builds derived objects more slowly, and each message makes one or two. */
export interface Keyed<Item> extends Linked<Item> {
  indexNode: IndexNode<Item> | undefined;
  readonly key: number;
}

/**
 * A queue searched by key. Most matches are at its head, so it builds an index only once one is not.
 * It links its items itself, because `List` serves too many classes for V8 to make it fast for any.
 */
export class KeyedQueue<Item extends Keyed<Item>> {
  size = 0;
  first: Item | undefined = undefined;
  last: Item | undefined = undefined;
  #index: Map<number, List<IndexNode<Item>>> | undefined;
  /** Where the last `insert` put its item, which is where the next is likely to go. */
  #inserted: Item | undefined;

  add(item: Item): void {
    this.#link(item, this.last, undefined);
    if (this.#index !== undefined) this.#addToIndex(this.#index, item);
  }

  /** Adds `item` after those that `precedes` holds for, which must be the first ones. */
  insert(item: Item, precedes: (other: Item) => boolean): void {
    let successor = this.#inserted ?? this.first;
    while (successor?.previous !== undefined && !precedes(successor.previous)) successor = successor.previous;
    while (successor !== undefined && precedes(successor)) successor = successor.next;
    this.#link((this.#inserted = item), successor === undefined ? this.last : successor.previous, successor);
    if (this.#index === undefined) return;
    const { previous, key } = item;
    let next = previous?.key === key ? previous.indexNode?.next : this.#index.get(key)?.first;
    while (next !== undefined && precedes(next.item)) next = next.next;
    this.#addToIndex(this.#index, item, next);
  }

  remove(item: Item): void {
    const { previous, next } = item;
    if (previous === undefined) this.first = next;
    else previous.next = next;
    if (next === undefined) this.last = previous;
    else next.previous = previous;
    item.previous = item.next = undefined;
    this.size--;
    if (item === this.#inserted) this.#inserted = undefined;
    const alike = this.#index?.get(item.key);
    if (alike === undefined || item.indexNode === undefined) return;
    alike.remove(item.indexNode);
    if (this.first === undefined) this.#index = undefined;
    else if (alike.first === undefined) this.#index?.delete(item.key);
  }

  /** The earliest item with exactly this key. */
  find(key: number): Item | undefined {
    const { first } = this;
    if (first === undefined || first.key === key) return first;
    if (this.#index === undefined) {
      this.#index = new Map();
      for (let item: Item | undefined = first; item !== undefined; item = item.next) {
        this.#addToIndex(this.#index, item);
      }
    }
    return this.#index.get(key)?.first?.item;
  }

  #link(item: Item, previous: Item | undefined, next: Item | undefined): void {
    item.previous = previous;
    item.next = next;
    if (previous === undefined) this.first = item;
    else previous.next = item;
    if (next === undefined) this.last = item;
    else next.previous = item;
    this.size++;
  }

  #addToIndex(index: Map<number, List<IndexNode<Item>>>, item: Item, successor?: IndexNode<Item>): void {
    let alike = index.get(item.key);
    if (alike === undefined) index.set(item.key, (alike = new List()));
    alike.add((item.indexNode = { item, previous: undefined, next: undefined }), successor);
  }
}
