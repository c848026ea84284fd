export interface Linked<Item> {
  previous: Item | undefined;
  next: Item | undefined;
}

/** A queue whose items carry their own links, so that any of them leaves in constant time. */
export class List<Item extends Linked<Item>> {
  first: Item | undefined = undefined;
  last: Item | undefined = undefined;

  /** Adds `item` before `successor`, or at the end. */
  add(item: Item, successor?: Item): void {
    const previous = successor === undefined ? this.last : successor.previous;
    item.previous = previous;
    item.next = successor;
    if (previous === undefined) this.first = item;
    else previous.next = item;
    if (successor === undefined) this.last = item;
    else successor.previous = item;
  }

  has(item: Item): boolean {
    return item.previous !== undefined || this.first === item;
  }

  remove(item: Item): void {
    const { previous, next } = item;
    if (previous === undefined) this.first = next;
    else previous.next = next;
    if (next === undefined) this.last = previous;
    else next.previous = previous;
    item.previous = item.next = undefined;
  }
}
