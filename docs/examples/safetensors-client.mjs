// Reads some rows of one tensor from safetensors-server.mjs, all in one call.
//   node safetensors-client.mjs HOST PORT TENSOR ROW...
import { createContext } from 'pindown';

const [host, port, name, ...rows] = process.argv.slice(2);
const context = createContext();
const connection = await context.connect({ host, port: Number(port) });

const remoteHeader = await connection.open('header');
const header = Buffer.alloc(remoteHeader.size);
await remoteHeader.read([{ offset: 0, into: header }]);

const tensor = await connection.open(`tensor/${name}`);
const { dtype, shape } = JSON.parse(header)[name];
const rowSize = tensor.size / (shape[0] ?? 1);
const ranges = rows.map((row) => ({ offset: Number(row) * rowSize, into: new ArrayBuffer(rowSize) }));
await tensor.read(ranges);

console.log(`${name}: ${dtype} [${shape}], read ${tensor.oneSided ? 'one-sided' : 'from the server'}`);
for (const [index, { into }] of ranges.entries()) {
  const values = dtype === 'F32' ? new Float32Array(into) : new Uint8Array(into);
  console.log(`row ${rows[index]} begins ${values.slice(0, 3).join(' ')}`);
}
await context.close();
