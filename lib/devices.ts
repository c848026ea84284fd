import type { DeviceInfo } from './types.js';
import { addon, type NativeDevice } from './binding/addon.js';
import { descriptorShortage, deviceFailure, deviceNames } from './binding/device-list.js';
import { queryDevice } from './binding/ports.js';

function describe(name: string): DeviceInfo[] {
  let device: NativeDevice | undefined;
  try {
    device = new (addon().Device)(name);
    const { guid, ports } = queryDevice(device);
    return [
      {
        name,
        guid,
        ports: ports.map(({ number, state, linkLayer, mtu, lid, gids }) => ({
          number,
          state,
          linkLayer,
          mtu,
          lid,
          gids,
        })),
      },
    ];
  } catch (cause) {
    if (descriptorShortage(cause) !== undefined) throw deviceFailure(name, cause);
    // A container often sees devices in sysfs that it was not given.
    return [];
  } finally {
    device?.close();
  }
}

/** The RDMA devices that this process can open. Empty on a host without any. Throws ERR_RDMA_NO_DEVICE if it has run out of descriptors. */
export function devices(): DeviceInfo[] {
  return deviceNames().flatMap(describe);
}
