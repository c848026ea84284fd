import {
  addon,
  type DeviceDetails,
  type NativeDevice,
  type NativeQueuePair,
  type PortDetails,
  type QueuePairRoute,
} from '../../../binding/addon.js';
import { DeviceEvents, type QueueListener } from '../../../binding/device-events.js';
import { MAX_SPEED_CODE, queryDevice, readPartitions, type Partition } from '../../../binding/ports.js';
import { isVisible, listedRateOf, localityOf, maxPostedReadsOf, type Locality } from './sysfs.js';

/** Each queue pair that is being connected has a thread, which may sleep for a second. More than this many wait their turn. */
const MAX_THREADS = 256;

const PORT_CHANGES = /^IBV_EVENT_(PORT_\w+|[LG]ID_CHANGE|PKEY_CHANGE|CLIENT_REREGISTER)$/;

/** All that choosing a port needs to know of a device. */
export interface DeviceTable extends DeviceDetails, Locality {
  name: string;
  maxPostedReads: number;
  ports: (PortDetails & { partitions: Partition[]; listedRate: number | undefined })[];
}

/** Reads a device afresh. With `pkey`, it lists only that partition. */
export function readDeviceTable(name: string, device: NativeDevice, pkey?: number): DeviceTable {
  const details = queryDevice(device);
  const { sysfsPath } = details;
  const ports = details.ports.map((port) => ({
    ...port,
    listedRate: port.speedCode === MAX_SPEED_CODE ? listedRateOf(sysfsPath, port.number) : undefined,
    partitions: port.state === 'active' ? readPartitions(device, port, pkey) : [],
  }));
  return { ...details, ...localityOf(sysfsPath), maxPostedReads: maxPostedReadsOf(sysfsPath), name, ports };
}

/** A link, as the port that it uses sees it. */
export interface PortUser extends QueueListener {
  /** Whether another port could carry it. */
  readonly movable: boolean;
}

/** What an open device tells its context. */
export interface DeviceObserver {
  portsChanged(): void;
  /** Its links have been told. It must be closed, and may be opened afresh. */
  failed(device: OpenDevice): void;
}

/** A device that a context holds open: its events, its links, and a table of its ports that the events keep fresh. */
export class OpenDevice {
  readonly name: string;
  readonly native: NativeDevice;
  readonly events: DeviceEvents;
  readonly #observer: DeviceObserver;
  readonly #pkey: number | undefined;
  readonly #users = new Map<number, Set<PortUser>>();
  /** The latest work of each thread that may connect a queue pair. */
  readonly #connecting: Promise<void>[] = [];
  #threadsStarted = 0;
  #table: DeviceTable | undefined;
  #presencePath: string | undefined;

  constructor(name: string, pkey: number | undefined, observer: DeviceObserver) {
    this.name = name;
    this.#pkey = pkey;
    this.#observer = observer;
    this.native = new (addon().Device)(name);
    try {
      this.events = new DeviceEvents(this.native, (event, port) => this.#eventArrived(event, port));
      const { verbsPath } = this.table;
      if (isVisible(verbsPath)) this.#presencePath = verbsPath;
    } catch (error) {
      this.native.close();
      throw error;
    }
  }

  get table(): DeviceTable {
    return (this.#table ??= readDeviceTable(this.name, this.native, this.#pkey));
  }

  /** Removing a software device sends no event. It takes the device out of sysfs, and waits for its users. */
  get removed(): boolean {
    return this.#presencePath !== undefined && !isVisible(this.#presencePath);
  }

  forgetTable(): void {
    this.#table = undefined;
  }

  /** The links on a port. Each adds and deletes itself. */
  usersOf(port: number): Set<PortUser> {
    const users = this.#users.get(port) ?? new Set();
    this.#users.set(port, users);
    return users;
  }

  /** Connects one of its queue pairs off the event loop. */
  connect(pair: NativeQueuePair, route: QueuePairRoute): Promise<void> {
    const turn = this.#threadsStarted++ % MAX_THREADS;
    const connected = (this.#connecting[turn] ?? Promise.resolve()).then(() =>
      pair.connectInBackground(route),
    );
    this.#connecting[turn] = connected.catch(() => undefined);
    return connected;
  }

  /** Breaks its links, for a failure that no event has announced. */
  fail(reason: string): void {
    for (const listener of this.events.completionQueues.values()) listener.onFailure(reason);
    this.#observer.failed(this);
  }

  /** The descriptors close at once, unless a queue pair is still being connected. */
  async close(): Promise<void> {
    this.native.close();
    await Promise.all(this.#connecting);
  }

  #eventArrived(event: string, port: number): void {
    if (event === 'IBV_EVENT_DEVICE_FATAL') this.#observer.failed(this);
    if (!PORT_CHANGES.test(event)) return;
    this.forgetTable();
    this.#observer.portsChanged();
    if (event !== 'IBV_EVENT_PORT_ERR') return;
    // A link with nowhere else to go is left alone, as its retransmissions outlast a short flap.
    for (const user of this.usersOf(port)) {
      if (user.movable) user.onFailure(`${event} (${this.name}:${port} went down)`);
    }
  }
}
