import type { DeviceInfo } from './types.js';
import { addon, type NativeDevice } from './binding/addon.js';

function describe(name: string): DeviceInfo[] {
  let device: NativeDevice | undefined;
  try {
    device = new (addon().Device)(name);
    const { guid, ports } = device.query();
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
  } catch {
    // A container often sees devices in sysfs that it was not given.
    return [];
  } finally {
    device?.close();
  }
}

/** The RDMA devices that this process can open. Empty on a host without any. */
export function devices(): DeviceInfo[] {
  return addon().deviceNames().flatMap(describe);
}
