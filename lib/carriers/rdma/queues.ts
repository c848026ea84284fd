import { randomInt } from 'node:crypto';
import { codeOf } from '../../errors.js';
import { completionDepth, queueEstimate, type Geometry } from '../../memory/connection-buffers.js';
import type { Settings } from '../../settings.js';
import { addon, type NativeCompletionQueue, type NativeQueuePair } from '../../binding/addon.js';
import { INLINE_SIZE } from '../../binding/defaults.js';
import type { ControlMessage } from '../../wire/messages.js';
import type { Adapter, AdapterUser } from './adapter.js';
import type { OpenDevice, PortUser } from './open-device.js';
import type { Path } from './paths.js';
import { createQueuePair, routeOf } from './routes.js';

/** The two queue pairs of a link and their completion queue. */
export class Queues {
  readonly completions: NativeCompletionQueue;
  readonly control: NativeQueuePair;
  readonly bulk: NativeQueuePair;
  /** Random, so that a packet left over from an earlier pair of the same number is refused. */
  readonly sequence = randomInt(2 ** 24);
  readonly #path: Path;
  readonly #device: OpenDevice;
  readonly #undo: (() => void)[] = [];

  constructor(adapter: Adapter, user: AdapterUser, geometry: Geometry, path: Path) {
    this.#path = path;
    const { budget } = adapter.memory.registrar;
    // On mlx5 the queues are pinned too, so the kernel may refuse them until idle registrations have gone.
    const create = <Made extends { close(): void }>(make: () => Made): Made => {
      for (let toEvict = queueEstimate(geometry); ; toEvict *= 2) {
        try {
          const made = make();
          this.#undo.unshift(() => {
            made.close();
          });
          return made;
        } catch (cause) {
          if (codeOf(cause) === 'ENOMEM' && budget.reclaim(toEvict, true)) continue;
          this.close();
          throw codeOf(cause) === 'ENOMEM'
            ? budget.refuseConnection("a connection's queues", queueEstimate(geometry), cause)
            : cause;
        }
      }
    };
    const queuePair = (sendDepth: number, receiveDepth: number, maxSegments: number, maxInline: number) =>
      create(() =>
        createQueuePair(adapter.domain, this.completions, path, {
          sendDepth,
          receiveDepth,
          maxSegments,
          maxInline,
        }),
      );
    const device = (this.#device = adapter.device);
    const { events } = device;
    const id = events.nextId++;
    this.completions = create(
      () => new (addon().CompletionQueue)(device.native, completionDepth(geometry), id),
    );
    this.control = queuePair(geometry.sendSlots, geometry.receiveSlots, 1, INLINE_SIZE.packet);
    this.bulk = queuePair(geometry.depth, geometry.depth, adapter.memory.maxSegments, 0);

    const listener: PortUser = {
      movable: path.movable,
      onCompletion: () => user.woken(),
      onFailure: (event) => user.break(event),
    };
    const numbers = [this.control.number, this.bulk.number];
    const portUsers = device.usersOf(path.local.port.port).add(listener);
    events.completionQueues.set(id, listener);
    for (const number of numbers) events.queuePairs.set(number, listener);
    this.#undo.push(() => {
      portUsers.delete(listener);
      events.completionQueues.delete(id);
      for (const number of numbers) events.queuePairs.delete(number);
    });
  }

  async connect(peer: ControlMessage<'queues'>, settings: Settings): Promise<void> {
    const connectTo = (pair: NativeQueuePair, number: number) =>
      this.#device.connect(
        pair,
        routeOf(this.#path, settings, this.sequence, { number, sequence: peer.sequence }),
      );
    await Promise.all([connectTo(this.control, peer.control), connectTo(this.bulk, peer.bulk)]);
  }

  /** Destroying a queue pair is what stops the adapter, so there is nothing to drain and no deadline to keep. */
  close(): void {
    for (const undo of this.#undo.splice(0)) undo();
  }
}
