// Serves the tensors of a safetensors file. Clients read them without this process doing any work.
//   node safetensors-server.mjs FILE PORT [HOST]
import { open } from 'node:fs/promises';
import { createContext } from 'pindown';

const [path, port, host] = process.argv.slice(2);
const file = await open(path);

async function readBytes(position, length) {
  const bytes = Buffer.allocUnsafeSlow(length);
  for (let done = 0; done < length;) {
    const { bytesRead } = await file.read(bytes, done, Math.min(length - done, 2 ** 30), position + done);
    if (bytesRead === 0) throw new Error(`${path} ends too soon.`);
    done += bytesRead;
  }
  return bytes;
}

// The file has the length of its header, the header, which is JSON, and then the tensors.
const headerLength = Number((await readBytes(0, 8)).readBigUInt64LE());
const header = await readBytes(8, headerLength);

const context = createContext();
await context.expose('header', header);
for (const [name, tensor] of Object.entries(JSON.parse(header))) {
  if (name === '__metadata__') continue;
  const [start, end] = tensor.data_offsets;
  await context.expose(`tensor/${name}`, await readBytes(8 + headerLength + start, end - start));
}
await file.close();

const server = await context.listen({ host, port: Number(port) });
process.once('SIGINT', () => context.close());
console.log(`serving on port ${server.address().port}`);
for await (const connection of server) console.log(`${connection.info.remoteAddress} has connected`);
