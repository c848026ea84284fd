// Speaks to rdma-core's ibv_rc_pingpong, or to itself. Without a host it is the server.
//
//   node rc-pingpong.mjs [-d DEVICE] [-g GID_INDEX] [-s SIZE] [-n ITERATIONS] [-p PORT] [HOST]

import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { parseArgs } from 'node:util';
import { CompletionQueue, Device, ProtectionDomain, QueuePair } from 'pindown/verbs';

// ibv_rc_pingpong's default. The two ends do not negotiate it.
const mtu = 1024;
const noGid = '0'.repeat(32);
const farewell = 'done\0';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    'ib-dev': { short: 'd', type: 'string' },
    'gid-idx': { short: 'g', type: 'string' },
    size: { short: 's', type: 'string', default: '4096' },
    iters: { short: 'n', type: 'string', default: '1000' },
    port: { short: 'p', type: 'string', default: '18515' },
  },
});
const [host] = positionals;

function integerOption(name, least) {
  if (values[name] === undefined) return undefined;
  const value = Number(values[name]);
  if (Number.isInteger(value) && value >= least) return value;
  throw new RangeError(`--${name} must be an integer of at least ${least}, but is "${values[name]}".`);
}

// An address travels as "LID:QPN:PSN:GID", in hexadecimal, with a zero byte at the end.
function encode({ lid, number, sequence, gid = noGid }) {
  const hex = (value, digits) => value.toString(16).padStart(digits, '0');
  return `${hex(lid, 4)}:${hex(number, 6)}:${hex(sequence, 6)}:${gid.replaceAll(':', '')}\0`;
}

function decode(text) {
  const fields = /^([\da-f]{4}):([\da-f]{6}):([\da-f]{6}):([\da-f]{32})\0$/.exec(text);
  if (!fields) throw new Error('The peer is not an rc_pingpong: its address is malformed.');
  const [lid, number, sequence] = fields.slice(1, 4).map((field) => parseInt(field, 16));
  const gid = fields[4] === noGid ? undefined : fields[4].match(/.{4}/g).join(':');
  return { lid, number, sequence, gid, mtu };
}

async function read(socket, length) {
  let text = '';
  for await (const chunk of socket.iterator({ destroyOnReturn: false })) {
    text += chunk.toString('latin1');
    if (text.length >= length) return text;
  }
  throw new Error('The peer hung up before the addresses were exchanged.');
}

async function acceptOne(port) {
  const server = createServer().listen(port);
  const [socket] = await once(server, 'connection');
  server.close();
  return socket;
}

// The server connects its pair before it answers, so the client may send at once.
async function introduce(pair, port) {
  const address = encode(pair.endpoint);
  const socket = host ? connect(port, host) : await acceptOne(port);
  try {
    if (host) socket.write(address);
    pair.connect(decode(await read(socket, address.length)));
    await new Promise((resolve) => socket.write(host ? farewell : address, resolve));
    if (!host) await read(socket, farewell.length);
  } finally {
    socket.destroy();
  }
}

async function play(pair, queue, region, iterations) {
  const done = { send: 0, receive: 0 };
  let posted = 0;
  while (done.send < iterations || done.receive < iterations) {
    const isMyTurn = host ? done.receive === posted : done.receive > posted;
    if (isMyTurn && posted < iterations) {
      pair.postSend({ segments: [region] });
      posted++;
    }
    const { opcode, error } = await queue.wait();
    if (error) throw error;
    done[opcode]++;
    if (opcode === 'receive') pair.postReceive({ segments: [region] });
  }
}

let device;
try {
  const [size, iterations, port] = ['size', 'iters', 'port'].map((name) => integerOption(name, 1));
  device = new Device(values['ib-dev']);
  const domain = new ProtectionDomain(device);
  const queue = new CompletionQueue(device);
  const pair = new QueuePair(domain, { sendQueue: queue, gidIndex: integerOption('gid-idx', 0) });
  const region = await domain.register(Buffer.alloc(size, 0x7b));
  pair.postReceive(Array(16).fill({ segments: [region] }));
  await introduce(pair, port);

  const began = performance.now();
  await play(pair, queue, region, iterations);
  const microseconds = (performance.now() - began) * 1000;
  console.log(`${2 * size * iterations} bytes in ${iterations} round trips`);
  console.log(`${(microseconds / iterations).toFixed(2)} µs per round trip`);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  device?.close();
}
