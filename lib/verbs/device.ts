import { checkText } from '../common/arguments.js';
import { RdmaError } from '../api/errors.js';
import {
  type DeviceAttributes,
  type DeviceDetails,
  type NativeDevice,
  addon,
  missingLibibverbs,
} from '../binding/addon.js';
import { DeviceEvents } from '../binding/device-events.js';
import { deviceNames } from '../binding/device-list.js';
import { queryDevice } from '../binding/ports.js';
import { callNative } from './native-errors.js';
import { Resource } from './resource.js';

function findDevice(wanted: string | undefined): string {
  const names = deviceNames();
  const name = names.find((each) => wanted === undefined || each === wanted);
  if (name !== undefined) return name;
  throw new RdmaError(
    'ERR_RDMA_NO_DEVICE',
    names.length === 0
      ? (missingLibibverbs() ??
          'This host has no RDMA device. Run "npx pindown doctor" to see why, or how to set up soft-RoCE.')
      : `There is no RDMA device named "${wanted ?? ''}". The devices are: ${names.join(', ')}.`,
  );
}

/** An open adapter: libibverbs' `ibv_context`. */
export class Device extends Resource {
  readonly name: string;
  /** @internal */
  readonly native: NativeDevice;
  #events: DeviceEvents | undefined;

  /** Opens the named device, or else the first. */
  constructor(name?: string) {
    super([]);
    this.name = findDevice(name === undefined ? undefined : checkText(name, 'name'));
    this.native = callNative(() => new (addon().Device)(this.name));
  }

  /** The device's limits, ports and GID tables, as they are now. */
  query(): DeviceAttributes {
    const device = this.details();
    const { guid, maxWorkRequests, maxSegments, maxCompletions, maxReadsInitiated, maxReadsServed } = device;
    const ports = device.ports.map((port) => {
      const { number, state, linkLayer, mtu, lid, maxMessageSize, gids } = port;
      return { number, state, linkLayer, mtu, lid, maxMessageSize, gids };
    });
    return { guid, maxWorkRequests, maxSegments, maxCompletions, maxReadsInitiated, maxReadsServed, ports };
  }

  /** @internal */
  details(): DeviceDetails {
    return callNative(() => queryDevice(this.native));
  }

  /** @internal */
  events(): DeviceEvents {
    return (this.#events ??= callNative(() => new DeviceEvents(this.native)));
  }

  /** @internal */
  protected release(): void {
    this.native.close();
  }
}
