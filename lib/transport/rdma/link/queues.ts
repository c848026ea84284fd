import { randomInt } from 'node:crypto';
import { codeOf } from '../../../api/errors.js';
import { completionDepth, queueEstimate, type Geometry } from '../../../memory/connection-buffers.js';
import type { Settings } from '../../../api/options.js';
import type { NativeCompletionQueue, NativeQueuePair } from '../../../binding/addon.js';
import { INLINE_SIZE } from '../../../binding/defaults.js';
import type { ControlMessage } from '../../../wire/messages.js';
import type { Adapter } from '../device/adapter.js';
import type { OpenDevice, PortUser } from '../device/open-device.js';
import type { Path } from '../path/paths.js';
import { QueueGroup, routeOf } from '../device/queue-group.js';

/** The two queue pairs of a link and their completion queue. */
export class Queues {
  readonly completions: NativeCompletionQueue;
  readonly packets: NativeQueuePair;
  readonly chunks: NativeQueuePair;
  /** Random, so that a packet left over from an earlier pair of the same number is refused. */
  readonly sequence = randomInt(2 ** 24);
  readonly #path: Path;
  readonly #device: OpenDevice;
  readonly #listener: PortUser;
  readonly #group: QueueGroup;

  constructor(adapter: Adapter, listener: PortUser, geometry: Geometry, path: Path) {
    const { device, domain, memory } = adapter;
    const { budget } = memory.registrar;
    // On mlx5 the queues are pinned too, so the kernel may refuse them until idle registrations have gone.
    const create = <Made>(make: () => Made, partlyMade?: QueueGroup): Made => {
      for (let toEvict = queueEstimate(geometry); ; toEvict *= 2) {
        try {
          return make();
        } catch (cause) {
          if (codeOf(cause) === 'ENOMEM' && budget.reclaim(toEvict, true)) continue;
          partlyMade?.close();
          throw codeOf(cause) === 'ENOMEM'
            ? budget.refuseConnection("a connection's queues", queueEstimate(geometry), cause)
            : cause;
        }
      }
    };
    const queuePair = (sendDepth: number, receiveDepth: number, maxSegments: number, maxInline: number) => {
      const shape = { sendDepth, receiveDepth, maxSegments, maxInline };
      return create(() => this.#group.addPair(domain, path, shape), this.#group);
    };
    this.#path = path;
    this.#device = device;
    this.#listener = listener;
    this.#group = create(() => new QueueGroup(device, completionDepth(geometry), this.#listener));
    this.completions = this.#group.completions;
    this.packets = queuePair(geometry.sendSlots, geometry.receiveSlots, 1, INLINE_SIZE.packet);
    this.chunks = queuePair(geometry.depth, geometry.depth, memory.maxSegments, 0);
    device.usersOf(path.local.port.port).add(this.#listener);
  }

  async connect(peer: ControlMessage<'queues'>, settings: Settings): Promise<void> {
    const connectTo = (pair: NativeQueuePair, number: number) =>
      this.#device.connect(
        pair,
        routeOf(this.#path, settings, this.sequence, { number, sequence: peer.sequence }),
      );
    await Promise.all([connectTo(this.packets, peer.packets), connectTo(this.chunks, peer.chunks)]);
  }

  /** Destroying a queue pair is what stops the adapter, so there is nothing to drain and no deadline to keep. */
  close(): void {
    this.#group.close();
    this.#device.usersOf(this.#path.local.port.port).delete(this.#listener);
  }
}
