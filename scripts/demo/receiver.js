import { createHash } from 'node:crypto';
import { createContext } from 'pindown';
import { large, small } from './traffic.js';

const context = createContext();
const connection = await context.connect({ host: '127.0.0.1', port: Number(process.argv[2]) });

const into = Buffer.alloc(large.size);
for (let round = 0; round < large.count; round++) await connection.receive({ tag: large.tag, into });

let inOrder = 0;
for (let index = 0; index < small.count; index++) {
  const { data } = await connection.receive({ tag: small.tag });
  if (data.readUInt32LE() === index) inOrder++;
}

const digest = createHash('sha256').update(into).digest('hex');
await connection.send(Buffer.from(JSON.stringify({ digest, inOrder, stats: context.stats() })));
await context.close();
