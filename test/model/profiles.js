// Hosts for the model. A profile is a list of devices, each with one port. The values come from the drivers in
// Linux 6.12 (drivers/infiniband/) and their providers in rdma-core, and not from what pindown expects.

/**
 * The device on which speed is measured. Every other device is this one with changes.
 * Two ports reach each other only if they have the same `network`; a port with none reaches only itself.
 */
const plainDevice = {
  name: 'model0',
  network: 'plain',
  nodeType: 'ca',
  transport: 'ib',
  linkLayer: 'infiniband',
  vendor: 0,
  /** As sysfs gives it, where a driver may leave `vendor` unset. */
  pciVendor: 0,
  gbps: 400,
  numaNode: -1,
  /** Whether its NUMA node has none of the CPUs that the process may use. */
  isFar: false,
  mtu: 4096,
  maxMessage: 2 ** 30,
  maxRequests: 32768,
  // The model itself takes at most 8 segments and 256 inline bytes.
  maxSendSegments: 8,
  maxReceiveSegments: 8,
  maxReadSegments: 8,
  maxInline: 256,
  /** On one queue pair, however deep. */
  maxPostedReads: 32768,
  /** Whether it refuses a registration without relaxed ordering. */
  relaxedOnly: false,
  /** Whether a peer's read or write needs its right on the queue pair, as well as on the region. */
  checksPairAccess: true,
  /** Whether refusing a queue pair's sizes sets errno. */
  setsErrno: true,
  /** Whether it has reliable connected queue pairs. */
  hasRc: true,
  /** Whether every packet needs a global route header. */
  needsGrh: false,
  obeysMemlock: false,
  /** Whether queues count against memlock, and receives of up to 32 bytes are copied with no look at their key. */
  isMlx5: false,
  pkeys: [0xffff],
  gidTableLength: 1,
  /** The entries in use, from the port's GUID, which is written as the last four groups of an IPv6 address. */
  gids: (guid) => [{ gid: `fe80::${guid}`, type: 'ib' }],
};

const hardware = { ...plainDevice, obeysMemlock: true };
const mlx5 = { ...hardware, vendor: 0x02c9, pciVendor: 0x15b3, isMlx5: true };

/** core/cache.c keeps every entry that is not all zeros, and an unused one has the subnet's prefix. */
const infiniband = {
  gidTableLength: 8,
  gids: (guid) => [guid, ...Array(7).fill('')].map((id) => ({ gid: `fe80::${id}`, type: 'ib' })),
  pkeys: [0xffff, 0, 0, 0],
};

/** core/roce_gid_mgmt.c gives each address of the interface, the link-local one first, an entry for each version. */
const roce = (address, types = ['roce-v1', 'roce-v2']) => ({
  network: 'ethernet',
  linkLayer: 'ethernet',
  needsGrh: true,
  mtu: 1024,
  gidTableLength: 255,
  gids: (guid) =>
    [`fe80::${guid}`, `::ffff:${address}`].flatMap((gid) =>
      types.map((type) => ({ gid, type, netdev: 'lo' })),
    ),
});

// Tests carry TCP over loopback, so an Ethernet port with this address is the one that carries it.
const loopback = '127.0.0.1';

export const plain = (changes) => [{ ...plainDevice, ...changes }];

/** One ConnectX port on InfiniBand. */
export const connectX = (changes) => [
  { ...mlx5, ...infiniband, name: 'mlx5_0', network: 'infiniband', numaNode: 0, ...changes },
];

/** The same in another InfiniBand subnet, behind a router. The model has none, so a packet for its LID is lost. */
export const routedConnectX = (changes) =>
  connectX({
    network: 'another subnet',
    gids: (guid) => [{ gid: `fec0:0:0:2:${guid}`, type: 'ib' }],
    ...changes,
  });

/** One ConnectX port on Ethernet. */
export const connectXRoce = ({ address = loopback, ...changes } = {}) => [
  { ...mlx5, ...roce(address), name: 'mlx5_0', gbps: 100, numaNode: 0, ...changes },
];

/**
 * Eight 400 Gb/s InfiniBand ports, four on each NUMA node, and a 100 Gb/s Ethernet front end, which is the
 * `frontEnd`th device. `rails` says which rail each InfiniBand port is cabled to, and a rail reaches no other.
 * All rails have the default subnet prefix. `frontEnd: false` leaves it out. With `boundTo`, processes have
 * only the CPUs of that NUMA node.
 */
export function gpuServer({
  rails = [0, 1, 2, 3, 4, 5, 6, 7],
  frontEnd = rails.length,
  address,
  boundTo,
} = {}) {
  const devices = rails.flatMap((rail, index) =>
    connectX({ network: `rail ${rail}`, numaNode: index < rails.length / 2 ? 0 : 1 }),
  );
  if (frontEnd !== false) devices.splice(frontEnd, 0, ...connectXRoce({ address }));
  return devices.map((device, index) => ({
    ...device,
    name: `mlx5_${index}`,
    isFar: boundTo !== undefined && device.numaNode !== boundTo,
  }));
}

/** The same rails as `gpuServer()`, but no device has the same number. */
export const renumberedGpuServer = (options) =>
  gpuServer({ rails: [5, 2, 7, 0, 6, 3, 1, 4], frontEnd: 0, ...options });

/**
 * A virtual function shares its parent's LID, so only a global route header tells them apart (hw/mlx5/main.c sets
 * RDMA_CORE_CAP_IB_GRH_REQUIRED). It is a limited member of the default partition, and a full member of its tenant's.
 */
export const virtualFunction = ({ pkeys = [0x7fff, 0x8012, 0, 0], ...changes } = {}) =>
  connectX({ needsGrh: true, gbps: 200, pkeys, ...changes });

/**
 * Azure's own adapter. hw/mana/main.c zeroes the port's attributes and never sets max_msg_sz. In rdma-core 56,
 * providers/mana/qp.c gives a pair's reads one page, of which each takes 32 bytes.
 */
export const mana = ({ address = loopback, ...changes } = {}) => [
  {
    ...hardware,
    ...roce(address, ['roce-v2']),
    name: 'mana_0',
    pciVendor: 0x1414,
    gbps: 100,
    maxMessage: 0,
    maxPostedReads: 128,
    gidTableLength: 16,
    ...changes,
  },
];

/** MANA, which carries TCP, beside an InfiniBand virtual function. In rdma-core 44 it has only raw packet queue pairs. */
export const cloudHost = ({ address } = {}) => [
  ...mana({ address, hasRc: false }),
  ...virtualFunction({ name: 'mlx5_ib0', pkeys: [0x8003, 0x7fff, 0, 0] }),
];

/** hw/efa/ has only datagram queue pairs, of no transport or link layer that verbs can name. */
export const efa = () => [
  {
    ...hardware,
    name: 'efa_0',
    network: 'efa',
    nodeType: 'unspecified',
    transport: 'unspecified',
    linkLayer: 'unspecified',
    vendor: 0x1d0f,
    gbps: 100,
    maxMessage: 8928,
    maxSendSegments: 2,
    maxReceiveSegments: 3,
    maxInline: 32,
    hasRc: false,
  },
];

/** An iWARP port's one GID is its MAC address. Its queue pairs carry nothing unless the connection manager joins them. */
export const iwarp = (changes) => [
  {
    ...hardware,
    name: 'iwp0',
    network: 'ethernet',
    nodeType: 'rnic',
    transport: 'iwarp',
    linkLayer: 'ethernet',
    gbps: 25,
    mtu: 1024,
    maxReadSegments: 1,
    gids: (guid) => [{ gid: `${guid.split(':').toSpliced(1, 1).join(':')}::`, type: 'ib', netdev: 'lo' }],
    ...changes,
  },
];

/** The limits of hw/erdma/erdma_verbs.h, on RoCE. The driver in Linux 6.12 offers the same ones on iWARP only. */
export const erdma = ({ address = loopback } = {}) => [
  {
    ...hardware,
    ...roce(address, ['roce-v2']),
    name: 'erdma_0',
    vendor: 0x1ded,
    gbps: 100,
    maxRequests: 8192,
    maxSendSegments: 6,
    maxReceiveSegments: 1,
    maxReadSegments: 1,
    maxInline: 96,
  },
];

/**
 * An Intel E810 on RoCE. It refuses a pair that asks for more than hw/irdma/'s IRDMA_MAX_INLINE_DATA_SIZE.
 * hw/irdma/verbs.c allows reads and writes on every pair as it creates it, and never takes that back.
 */
export const irdma = ({ address = loopback } = {}) => [
  {
    ...hardware,
    ...roce(address, ['roce-v2']),
    name: 'irdma0',
    vendor: 0x8086,
    gbps: 100,
    gidTableLength: 32,
    maxMessage: 2 ** 31 - 1,
    maxRequests: 4063,
    maxInline: 101,
    checksPairAccess: false,
  },
];

/**
 * Broadcom's NetXtreme-E. providers/bnxt_re/verbs.c refuses more than BNXT_RE_MAX_INLINE_SIZE and leaves errno as it
 * was. hw/bnxt_re/ib_verbs.c adds both remote rights to whatever a pair asks for.
 */
export const broadcom = ({ address = loopback } = {}) => [
  {
    ...hardware,
    ...roce(address),
    name: 'bnxt_re0',
    vendor: 0x14e4,
    gbps: 200,
    maxSendSegments: 6,
    maxReceiveSegments: 6,
    maxInline: 96,
    setsErrno: false,
    checksPairAccess: false,
  },
];
