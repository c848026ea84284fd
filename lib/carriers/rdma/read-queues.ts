import { randomInt } from 'node:crypto';
import {
  addon,
  type NativeCompletionQueue,
  type NativeProtectionDomain,
  type NativeQueuePair,
} from '../../binding/addon.js';
import type { QueueListener } from '../../binding/device-events.js';
import type { Settings } from '../../settings.js';
import type { PairEnd } from '../../wire/exposures.js';
import type { Adapter } from './adapter.js';
import type { Path } from './paths.js';
import { createQueuePair, routeOf } from './routes.js';

/** The most reads under way on one pair. ConnectX adapters allow this many, and more gain nothing on others. */
const MOST_READS = 16;

/** Where a link runs. */
export interface LinkPlace {
  readonly settings: Settings;
  readonly path: Path;
  readonly adapter: Adapter;
}

/** How one end of a read pair is made. */
export interface ReadQueueShape {
  readonly domain: NativeProtectionDomain;
  readonly sendDepth: number;
  /** What the peer may do through the pair. */
  readonly access: number;
  /** How many reads this end can have under way. */
  readonly reads: number;
}

/** One end of a read pair: a queue pair on its link's path, and a completion queue. */
export class ReadQueues {
  readonly completions: NativeCompletionQueue;
  readonly pair: NativeQueuePair;
  readonly end: PairEnd;
  readonly #place: LinkPlace;
  readonly #reading: boolean;
  readonly #id: number;

  /** Only the reading end has a listener. Throws if the device refuses. */
  constructor(
    place: LinkPlace,
    { domain, sendDepth, access, reads }: ReadQueueShape,
    listener?: QueueListener,
  ) {
    const { native, events } = place.adapter.device;
    this.#place = place;
    this.#reading = listener !== undefined;
    this.#id = events.nextId++;
    // When a pair fails, every request in it completes.
    this.completions = new (addon().CompletionQueue)(native, sendDepth, this.#id);
    try {
      const shape = { sendDepth, receiveDepth: 1, maxSegments: 1, maxInline: 0, access };
      this.pair = createQueuePair(domain, this.completions, place.path, shape);
    } catch (error) {
      this.completions.close();
      throw error;
    }
    this.end = { number: this.pair.number, sequence: randomInt(2 ** 24), depth: Math.min(reads, MOST_READS) };
    if (listener === undefined) return;
    events.completionQueues.set(this.#id, listener);
    events.queuePairs.set(this.end.number, listener);
  }

  async connect(peer: PairEnd): Promise<void> {
    const { adapter, path, settings } = this.#place;
    const route = routeOf(path, settings, this.end.sequence, peer);
    route[this.#reading ? 'readsInitiated' : 'readsServed'] = Math.min(this.end.depth, peer.depth);
    await adapter.device.connect(this.pair, route);
  }

  close(): void {
    const { events } = this.#place.adapter.device;
    if (events.completionQueues.delete(this.#id)) events.queuePairs.delete(this.end.number);
    this.pair.close();
    this.completions.close();
  }
}
