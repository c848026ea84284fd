import { randomInt } from 'node:crypto';
import type { NativeProtectionDomain, NativeQueuePair } from '../../../binding/addon.js';
import type { QueueListener } from '../../../binding/device-events.js';
import type { Settings } from '../../../api/options.js';
import type { PairEnd } from '../../../wire/exposures.js';
import type { Adapter } from '../device/adapter.js';
import type { Path } from '../path/paths.js';
import { QueueGroup, routeOf } from '../device/queue-group.js';

/** The most reads under way on one pair. ConnectX adapters allow this many, and more gain nothing on others. */
const MAX_READS = 16;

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
export class ReadQueues extends QueueGroup {
  readonly pair: NativeQueuePair;
  readonly end: PairEnd;
  readonly #place: LinkPlace;
  readonly #reading: boolean;

  /** Only the reading end has a listener. Throws if the device refuses. */
  constructor(
    place: LinkPlace,
    { domain, sendDepth, access, reads }: ReadQueueShape,
    listener?: QueueListener,
  ) {
    // When a pair fails, every request in it completes.
    super(place.adapter.device, sendDepth, listener);
    this.#place = place;
    this.#reading = listener !== undefined;
    try {
      const shape = { sendDepth, receiveDepth: 1, maxSegments: 1, maxInline: 0, access };
      this.pair = this.addPair(domain, place.path, shape);
    } catch (error) {
      this.close();
      throw error;
    }
    this.end = { number: this.pair.number, sequence: randomInt(2 ** 24), depth: Math.min(reads, MAX_READS) };
  }

  async connect(peer: PairEnd): Promise<void> {
    const { adapter, path, settings } = this.#place;
    const route = routeOf(path, settings, this.end.sequence, peer);
    route[this.#reading ? 'readsInitiated' : 'readsServed'] = Math.min(this.end.depth, peer.depth);
    await adapter.device.connect(this.pair, route);
  }
}
