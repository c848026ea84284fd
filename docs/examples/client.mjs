import { createContext } from 'pindown';

const context = createContext();
const connection = await context.connect({ host: process.argv[2], port: 7471 });

await connection.send(new Float32Array(2 ** 22).fill(0.5), { tag: 1 });
await context.close(); // Resolves once the server has everything.
