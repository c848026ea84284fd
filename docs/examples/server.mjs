import { createContext } from 'pindown';

const context = createContext();
const server = await context.listen({ port: 7471 });
console.log('listening');

const connection = await server.accept();
for await (const { tag, data } of connection) console.log(`${data.length} verified bytes with tag ${tag}`);
await context.close();
