// Where the two ends of a peer run: their device, their CPUs and their environment.
import { readFileSync } from 'node:fs';
import { cpus, loadavg, release } from 'node:os';
import { devices } from 'pindown';
import { createFabric } from '../model/fabric.js';
import { connectX } from '../model/profiles.js';

function allowedCpus() {
  const list = /^Cpus_allowed_list:\s*(\S+)/m.exec(readFileSync('/proc/self/status', 'latin1'))[1];
  return list.split(',').flatMap((range) => {
    const [first, last = first] = range.split('-').map(Number);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
}

function choosePort(wanted) {
  for (const { name, ports } of devices()) {
    const port = ports.find(({ state }) => state === 'active');
    if (!port || name !== (wanted ?? name)) continue;
    const routable = port.gids.find(({ type, gid }) => type === 'roce-v2' && !gid.startsWith('fe80'));
    return { device: name, number: port.number, gidIndex: routable?.index };
  }
  throw new Error(`${wanted ?? 'RDMA'} has no active port.`);
}

/** Each pair gets a new fabric. The plain device ignores memlock, so a job with a limit gets one that obeys it. */
function enterModel({ unmovedAbove, memlock }) {
  const fabric = createFabric();
  const host = memlock ? fabric.addHost(connectX({ name: 'model0' })) : fabric.host;
  return { env: { ...host.env(), MODEL_NOCOPY: unmovedAbove }, leave: () => fabric.remove() };
}

function describeModel() {
  const {
    MODEL_LATENCY_NS = 1000,
    MODEL_GBPS = 400,
    MODEL_REG_NS = 20000,
    MODEL_REG_PAGE_NS = 100,
  } = process.env;
  return (
    `A model, not an adapter: ${MODEL_LATENCY_NS} ns one way, ${MODEL_GBPS} Gb/s, and ` +
    `${MODEL_REG_NS} ns a registration plus ${MODEL_REG_PAGE_NS} ns a page.`
  );
}

export function findPlace(options) {
  const [isModel, isEmulated] = [options.place === 'model', options.place === 'rxe'];
  const port = isModel ? { device: 'model0', number: 1 } : choosePort(options.device);
  const allowed = allowedCpus();
  // Soft-RoCE does its work in kernel threads, which need to find a free CPU.
  const pins = !isEmulated && !options.unpinned;
  if (pins && allowed.length < 2) throw new Error('Each end needs a CPU of its own. Try --unpinned.');
  const device = isEmulated ? 'Emulated soft-RoCE, not hardware.' : `Both ends on ${port.device}.`;
  return {
    isModel,
    isEmulated,
    port,
    description:
      `${isModel ? describeModel() : device}\nLinux ${release()}, Node ${process.versions.node}, ` +
      `${cpus()[0].model}, ${pins ? 'one CPU for each end' : `${allowed.length} CPUs`}, ` +
      `load ${loadavg()[0].toFixed(2)} at the start.`,
    enter: isModel ? enterModel : () => ({ env: {}, leave() {} }),

    /** The receiving end's CPUs, then the sending end's. On a host with only two, a hashing end shares its second. */
    cpusFor({ hashingEnd, oneCpu }) {
      if (oneCpu) return [[allowed[0]], [allowed[0]]];
      if (hashingEnd === undefined) return pins ? [[allowed[0]], [allowed[1]]] : [allowed, allowed];
      const split = [allowed.slice(0, 2), [allowed[2] ?? allowed.at(-1)]];
      return hashingEnd === 'receiver' ? split : split.toReversed();
    },
  };
}
