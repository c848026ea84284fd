import { List, type Linked } from '../common/list.js';

/** The tag of a receive that takes any message. */
export const ANY_TAG = -1;

export interface IndexNode<Item> extends Linked<IndexNode<Item>> {
  readonly item: Item;
}

/** Not a base class, because V8 builds derived objects more slowly, and each message makes one or two. */
export interface Tagged<Item> extends Linked<Item> {
  indexNode: IndexNode<Item> | undefined;
  readonly tag: number;
}

/** A queue searched by tag. Most matches are at its head, so it builds an index only once one is not. */
class TaggedQueue<Item extends Tagged<Item>> {
  readonly #items = new List<Item>();
  #index: Map<number, List<IndexNode<Item>>> | undefined;

  get first(): Item | undefined {
    return this.#items.first;
  }

  /** Adds `item` before `successor`, or at the end. */
  add(item: Item, successor?: Item): void {
    this.#items.add(item, successor);
    if (successor !== undefined) this.#index = undefined;
    else if (this.#index !== undefined) this.#addToIndex(this.#index, item);
  }

  remove(item: Item): void {
    this.#items.remove(item);
    const alike = this.#index?.get(item.tag);
    if (alike === undefined || item.indexNode === undefined) return;
    alike.remove(item.indexNode);
    if (this.first === undefined) this.#index = undefined;
    else if (alike.first === undefined) this.#index?.delete(item.tag);
  }

  /** The earliest item with exactly this tag. */
  find(tag: number): Item | undefined {
    const { first } = this;
    if (first === undefined || first.tag === tag) return first;
    if (this.#index === undefined) {
      this.#index = new Map();
      for (let item: Item | undefined = first; item !== undefined; item = item.next) {
        this.#addToIndex(this.#index, item);
      }
    }
    return this.#index.get(tag)?.first?.item;
  }

  #addToIndex(index: Map<number, List<IndexNode<Item>>>, item: Item): void {
    let alike = index.get(item.tag);
    if (alike === undefined) index.set(item.tag, (alike = new List()));
    alike.add((item.indexNode = { item, previous: undefined, next: undefined }));
  }
}

/** MPI's rules: a receive takes the earliest-sent match, and a message goes to the earliest-posted one. */
export class Matcher<
  Arrival extends Tagged<Arrival>,
  Receive extends Tagged<Receive> & { readonly order: number },
> {
  readonly arrivals = new TaggedQueue<Arrival>();
  readonly receives = new TaggedQueue<Receive>();

  messageFor(tag: number): Arrival | undefined {
    return tag === ANY_TAG ? this.arrivals.first : this.arrivals.find(tag);
  }

  receiveFor(tag: number): Receive | undefined {
    const { first } = this.receives;
    if (first === undefined || first.tag === tag || first.tag === ANY_TAG) return first;
    const exact = this.receives.find(tag);
    const any = this.receives.find(ANY_TAG);
    return exact === undefined || (any !== undefined && any.order < exact.order) ? any : exact;
  }

  /** Puts a receive whose message was withdrawn back in its old place. */
  restore(receive: Receive): void {
    let successor = this.receives.first;
    while (successor !== undefined && successor.order < receive.order) successor = successor.next;
    this.receives.add(receive, successor);
  }
}
