import type { Arrival } from './arrival.js';
import type { Receive } from './operations.js';
import { ANY_TAG, TaggedQueue } from './tagged-queue.js';

/** MPI's rules: a receive takes the earliest-sent match, and a message goes to the earliest-posted one. */
export class Matcher {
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
