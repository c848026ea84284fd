import type { DeviceInfo } from './types.js';
import { readDevices } from '../binding/device-list.js';
import { queryDevice } from '../binding/ports.js';

/**
 * The RDMA devices that this process can open. Empty on a host without any.
 * Throws ERR_RDMA_NO_DEVICE if the process has run out of file descriptors.
 */
export function devices(): DeviceInfo[] {
  return readDevices((name, device) => {
    const { guid, ports } = queryDevice(device);
    return {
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
    };
  });
}
