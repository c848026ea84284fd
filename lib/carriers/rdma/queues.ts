import { randomInt } from 'node:crypto';
import { codeOf } from '../../errors.js';
import { completionDepth, queueEstimate, type Geometry } from '../../memory/connection-buffers.js';
import type { Settings } from '../../settings.js';
import { addon, type NativeCompletionQueue, type NativeQueuePair } from '../../binding/addon.js';
import { INLINE_SIZE, RETRIES } from '../../binding/defaults.js';
import type { Adapter, AdapterUser } from './adapter.js';
import type { ControlMessage } from '../../wire/messages.js';
import { formatGid, type Path } from './paths.js';

/** The two queue pairs of a link and their completion queue. */
export class Queues {
  readonly completions: NativeCompletionQueue;
  readonly control: NativeQueuePair;
  readonly bulk: NativeQueuePair;
  /** Random, so that a packet left over from an earlier pair of the same number is refused. */
  readonly sequence = randomInt(2 ** 24);
  readonly #path: Path;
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
            ? budget.shortage("a connection's queues", queueEstimate(geometry), cause)
            : cause;
        }
      }
    };
    const queuePair = (sendDepth: number, receiveDepth: number, maxSegments: number, maxInline: number) => {
      const shape = {
        port: path.local.port.port,
        sendDepth,
        receiveDepth,
        maxSegments,
        maxInline,
        access: 0,
      };
      return create(() => new (addon().QueuePair)(adapter.domain, this.completions, this.completions, shape));
    };
    const { device, events } = adapter;
    const id = events.nextId++;
    const listener = { onCompletion: () => user.woken(), onFailure: (event: string) => user.break(event) };
    const route = (listeners: typeof events.queuePairs, key: number) => {
      listeners.set(key, listener);
      this.#undo.push(() => listeners.delete(key));
    };
    route(events.completionQueues, id);
    this.completions = create(() => new (addon().CompletionQueue)(device, completionDepth(geometry), id));
    this.control = queuePair(geometry.sendSlots, geometry.receiveSlots, 1, INLINE_SIZE.packet);
    this.bulk = queuePair(geometry.depth, geometry.depth, 2, 0);
    for (const { number } of [this.control, this.bulk]) route(events.queuePairs, number);
  }

  connect(peer: ControlMessage<'queues'>, { trafficClass, serviceLevel }: Settings): void {
    const { local, remote, mtu } = this.#path;
    const oneFabric = local.gid.type === 'ib' && local.gid.gid.slice(0, 16) === remote.gid.gid.slice(0, 16);
    const route = {
      ...RETRIES,
      rnrRetry: 6,
      mtu,
      trafficClass,
      serviceLevel,
      localSequence: this.sequence,
      remoteSequence: peer.sequence,
      remoteLid: remote.port.lid,
      remoteGid: oneFabric ? undefined : formatGid(remote.gid.gid),
      gidIndex: local.gid.index,
      readsInitiated: 1,
      readsServed: 1,
    };
    this.control.connect({ ...route, remoteNumber: peer.control });
    this.bulk.connect({ ...route, remoteNumber: peer.bulk });
  }

  /** Destroying a queue pair is what stops the adapter, so there is nothing to drain and no deadline to keep. */
  close(): void {
    for (const undo of this.#undo.splice(0)) undo();
  }
}
