import { offerPorts, ownAddresses } from '../../transport/rdma/path/offers.js';
import type { DeviceTable } from '../../transport/rdma/device/open-device.js';
import { allPaths, comparePaths, nameOfPort, rankPaths } from '../../transport/rdma/path/paths.js';
import type { Settings } from '../../api/options.js';
import { findingsOf, type Finding } from './finding.js';
import { isActive, type Port } from './ports.js';

// What the host's ports mean together.

/** Where there are several ports, says which ones connections to a host like this one would use. */
export function checkChosenPorts(devices: readonly DeviceTable[], settings: Settings): Finding[] {
  const offer = offerPorts(devices, settings, ownAddresses(), undefined);
  const ranked = rankPaths(allPaths(offer, offer, 'dialer'));
  const [best] = ranked;
  if (offer.length < 2 || best === undefined) return [];
  const chosen = new Set(
    ranked.filter((path) => comparePaths(path, best) === 0).map(({ local }) => local.port),
  );
  const list = (wanted: boolean) =>
    offer
      .filter((port) => chosen.has(port) === wanted)
      .map(nameOfPort)
      .join(', ');
  const spare = chosen.size < offer.length ? ` Only if that fails do they use ${list(false)}.` : '';
  const message = `Connections ${chosen.size > 1 ? 'are spread over' : 'use'} ${list(true)}.${spare}`;
  return [findingsOf('choice').ok(message)];
}

/** The host cannot tell what its switches expect, so this only informs. */
export function checkTrafficClass(ports: readonly Port[], { trafficClass }: Settings): Finding[] {
  if (!ports.some((port) => isActive(port) && port.linkLayer === 'ethernet')) return [];
  const advice =
    trafficClass === 0
      ? " A lossless network protects only the class that it was set up for, often 106: give both ends your network's with --traffic-class or PINDOWN_TRAFFIC_CLASS."
      : '';
  const message = `RoCE packets have traffic class ${trafficClass} (DSCP ${trafficClass >> 2}).${advice}`;
  return [findingsOf('class').ok(message)];
}
