// Builds fabrics for the model adapter, puts processes on their hosts, and disturbs and observes their devices.
import { createHash } from 'node:crypto';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { faultLibrary } from '../faults/paths.js';
import { startChild } from '../support/child.js';
import { controlAddon, modelLibrary } from './paths.js';
import { plain } from './profiles.js';
import { writeSysfs } from './sysfs.js';

let loaded;
const control = () => (loaded ??= createRequire(import.meta.url)(controlAddon));

// The numbers of <infiniband/verbs.h>.
const nodeTypes = { ca: 1, rnic: 4, unspecified: 7 };
const transports = { ib: 0, iwarp: 1, unspecified: 4 };
const linkLayers = { unspecified: 0, infiniband: 1, ethernet: 2 };
const gidTypes = { ib: 0, 'roce-v1': 1, 'roce-v2': 2 };
const accessFlags = {
  localWrite: 1,
  remoteWrite: 2,
  remoteRead: 4,
  remoteAtomic: 8,
  relaxedOrdering: 2 ** 20,
};
const lanesByGbps = {
  25: { width: 1, speed: 32 },
  40: { width: 2, speed: 4 },
  100: { width: 2, speed: 32 },
  200: { width: 2, speed: 64 },
  400: { width: 2, speed: 128 },
  // core/uverbs_std_types_device.c caps the old field at NDR.
  800: { width: 2, speed: 128 },
};

const accessNames = (bits) => Object.keys(accessFlags).filter((name) => bits & accessFlags[name]);
const networkNumber = (name) => (name ? createHash('sha256').update(name).digest().readUInt32BE() : 0);

class ModelDevice {
  #handle;

  constructor(mapping, index, { name, network, numaNode }) {
    this.#handle = [mapping, index];
    Object.assign(this, { name, network, numaNode });
  }

  /** Takes the port down: now, or with the request that brings its traffic from now on to `afterBytes`. */
  cut({ afterBytes } = {}) {
    if (afterBytes > 0) control().cutAfter(...this.#handle, afterBytes);
    else control().setPort(...this.#handle, false);
  }

  /** Kills every open handle for good, and takes the device off the list. */
  fail() {
    control().setPresent(...this.#handle, false);
  }

  /** Ends a cut or a failure. */
  restore() {
    control().setPresent(...this.#handle, true);
    control().setPort(...this.#handle, true);
  }

  /** A failure after which the device can be opened again at once. */
  reset() {
    this.fail();
    this.restore();
  }

  /**
   * Totals over all processes (`bytesOut`, `bytesIn`, `registrations`, `portQueries`), and what there is now
   * (`up`, `openHandles`, `regions`, `queuePairs`). What a killed process held stays listed.
   */
  observe() {
    const { up, regions, queuePairs, ...counts } = control().observe(...this.#handle);
    return {
      ...counts,
      up: up === 1,
      regions: regions.map((region) => ({ ...region, access: accessNames(region.access) })),
      queuePairs: queuePairs.map((pair) => ({
        ...pair,
        access: accessNames(pair.access),
        global: pair.global === 1,
      })),
    };
  }
}

class Host {
  #variables;

  constructor(folder, number, devices) {
    this.#variables = { MODEL_FABRIC: folder, MODEL_HOST: String(number) };
    this.devices = devices;
  }

  device(name) {
    const device = this.devices.find((each) => each.name === name);
    if (!device) throw new Error(`This host has no device "${name}".`);
    return device;
  }

  /** The variables that put any program on this host. `faults` puts the fault library in front of the model. */
  env({ faults = false } = {}) {
    return { ...this.#variables, LD_PRELOAD: faults ? `${faultLibrary}:${modelLibrary}` : modelLibrary };
  }

  /** `startChild`, on this host. */
  start(script, options = {}) {
    return startChild(script, { ...options, env: { ...this.env(options), ...options.env } });
  }

  /**
   * Moves this process here: from now on it lists this host's devices, and so do children that inherit its
   * variables. What it has already opened stays open. The test `t`, if there is one, moves it back when it ends.
   */
  enter(t) {
    if (process.env.MODEL_FABRIC !== this.#variables.MODEL_FABRIC) {
      throw new Error('A process can enter only the hosts of the fabric that it was started on.');
    }
    const before = process.env.MODEL_HOST;
    process.env.MODEL_HOST = this.#variables.MODEL_HOST;
    t?.after(() => void (process.env.MODEL_HOST = before));
    return this;
  }
}

class Fabric {
  #folder;
  #mapping;

  constructor(folder, create) {
    this.#folder = folder;
    this.#mapping = control().map(folder, create);
    /** The host that every fabric starts with. It has the `plain` profile. */
    this.host = create
      ? this.addHost(plain())
      : new Host(folder, 0, [new ModelDevice(this.#mapping, 0, plain()[0])]);
  }

  /** `profile` is from profiles.js. Only one process at a time may add hosts. */
  addHost(profile) {
    const host = control().deviceCount(this.#mapping);
    const devices = profile.map((description, offset) => {
      const serial = host + offset + 1;
      const sysfs = join(this.#folder, `host-${host}`, description.name);
      writeSysfs(sysfs, description);
      const lanes = lanesByGbps[description.gbps];
      if (!lanes) throw new RangeError(`gbps must be one of ${Object.keys(lanesByGbps).join(', ')}.`);
      control().addDevice(this.#mapping, {
        ...description,
        ...lanes,
        host,
        serial,
        sysfs,
        network: networkNumber(description.network),
        nodeType: nodeTypes[description.nodeType],
        transport: transports[description.transport],
        linkLayer: linkLayers[description.linkLayer],
        lid: description.linkLayer === 'infiniband' ? serial : 0,
        gids: description
          .gids(`200:ff:0:${serial.toString(16)}`)
          .map((entry) => ({ ...entry, type: gidTypes[entry.type] })),
      });
      return new ModelDevice(this.#mapping, host + offset, description);
    });
    return new Host(this.#folder, host, devices);
  }

  /** Frees its memory, once its processes have ended. */
  remove() {
    control().erase(this.#mapping);
    folders.delete(this.#folder);
    rmSync(this.#folder, { recursive: true, force: true });
  }
}

const folders = new Set();
process.on('exit', () => {
  for (const folder of folders) rmSync(folder, { recursive: true, force: true });
});

/** A new fabric for child processes. It is removed when this process exits, if not before. */
export function createFabric() {
  const folder = mkdtempSync('/dev/shm/pindown-model-');
  folders.add(folder);
  mkdirSync(join(folder, 'events'));
  return new Fabric(folder, true);
}

let own;

/** The fabric that this process was started on. Each test file in this folder is given a new one. */
export function ownFabric() {
  if (!process.env.MODEL_FABRIC) throw new Error('This process is not on the model. Run it with `npm test`.');
  return (own ??= new Fabric(process.env.MODEL_FABRIC, false));
}

/** Adds a host to this process's fabric. */
export const addHost = (profile) => ownFabric().addHost(profile);
