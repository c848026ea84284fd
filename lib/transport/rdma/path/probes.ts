import { randomInt } from 'node:crypto';
import { Deferred } from '../../../common/deferred.js';
import { wholePages } from '../../../memory/registrar.js';
import {
  Access,
  CompletionCell,
  RELAXED_ORDERING,
  addon,
  type NativeCompletionQueue,
  type NativeMemoryRegion,
  type NativeProtectionDomain,
} from '../../../binding/addon.js';
import { explainStatus } from '../../../binding/status.js';
import { Opcode, SendFlag, WorkList } from '../../../binding/work-list.js';
import { MAX_PROBES } from '../../../wire/messages.js';
import type { Adapters } from '../device/adapters.js';
import type { OpenDevice } from '../device/open-device.js';
import type { Path } from './paths.js';
import { QueueGroup, routeOf } from '../device/queue-group.js';

const MAX_MTU = 4096;
/** Each try waits 0.27 s, so a lost packet costs little, and a dead path fails in about 2 s. */
const ACK_TIMEOUT = 16;
const SHAPE = { sendDepth: 1, receiveDepth: 1, maxSegments: 1, maxInline: 0 };

const work = new WorkList();
const cells = new Float64Array(CompletionCell.cells);

/** A throwaway queue pair that tests one path. */
export interface Probe {
  readonly number: number;
  connect(peer: { number: number; sequence: number }): Promise<void>;
  /** Sends a packet as large as the path's MTU. Resolves when the peer's adapter has acknowledged it. */
  send(): Promise<void>;
}

interface DeviceShare {
  domain: NativeProtectionDomain;
  queues: QueueGroup;
  region: NativeMemoryRegion;
}

/**
 * One end's probes of many paths. They have a protection domain of their own, so that a device which is only
 * probed is not put to use, which would make `pin` register with it.
 */
export class Probes {
  /** The first packet sequence number of each. */
  readonly sequence = randomInt(2 ** 24);
  readonly #adapters: Adapters;
  readonly #shares = new Map<OpenDevice, DeviceShare>();
  readonly #sends: Deferred<void>[] = [];
  readonly #owned: { close(): void }[] = [];

  constructor(adapters: Adapters) {
    this.#adapters = adapters;
  }

  /** The probe can receive one packet as soon as it is connected. */
  add(path: Path): Probe {
    const device = this.#adapters.open(path.local.port.device);
    const { domain, queues, region } = this.#shares.get(device) ?? this.#share(device);
    this.#charge(2 * wholePages(1));
    // Closed ahead of its group, so that it has gone by the time its charge is released.
    const pair = this.#own(queues.addPair(domain, path, SHAPE));
    const post = (method: 'postSend' | 'postReceive') => {
      work.segment(region.id, 0, path.mtu);
      const length = work.take();
      pair[method](work.cells, length);
    };
    work.add(0);
    post('postReceive');
    return {
      number: pair.number,
      connect: async (peer) => {
        const route = routeOf(path, this.#adapters.settings, this.sequence, peer);
        await device.connect(pair, { ...route, timeout: ACK_TIMEOUT });
      },
      send: async () => {
        const sent = new Deferred<void>();
        work.add(this.#sends.push(sent), Opcode.send, SendFlag.signaled);
        post('postSend');
        await sent.promise;
      },
    };
  }

  /** Sends that are still under way never settle. */
  close(): void {
    for (const owned of this.#owned.splice(0).reverse()) owned.close();
  }

  #share(device: OpenDevice): DeviceShare {
    const depth = 2 * MAX_PROBES;
    this.#charge(2 * wholePages(MAX_MTU) + wholePages(depth * 128));
    const domain = this.#own(new (addon().ProtectionDomain)(device.native));
    // Some adapters register nothing in strict order.
    const region = this.#own(domain.register(Buffer.alloc(MAX_MTU), Access.localWrite | RELAXED_ORDERING));
    // If the device fails, its sends never complete, which tells as much.
    const listener = { onCompletion: () => this.#poll(queues.completions), onFailure: () => undefined };
    const queues: QueueGroup = this.#own(new QueueGroup(device, depth, listener));
    queues.completions.arm();
    const share = { domain, queues, region };
    this.#shares.set(device, share);
    return share;
  }

  #poll(completions: NativeCompletionQueue): void {
    try {
      completions.arm();
      while (completions.poll(cells) > 0) {
        const sent = this.#sends[(cells[CompletionCell.id] ?? 0) - 1];
        const status = cells[CompletionCell.status] ?? 0;
        if (status === 0) sent?.resolve();
        else sent?.reject(new Error(explainStatus(status)));
      }
    } catch {
      // Only a failed device refuses these calls.
    }
  }

  /** mlx5 pins its queues, so they count too. */
  #charge(bytes: number): void {
    const { budget } = this.#adapters;
    if (!budget.charge(bytes, 'reserved')) throw budget.shortage('probing a path', bytes, undefined);
    this.#own({ close: () => budget.release(bytes, 'reserved') });
  }

  #own<Made extends { close(): void }>(made: Made): Made {
    this.#owned.push(made);
    return made;
  }
}
