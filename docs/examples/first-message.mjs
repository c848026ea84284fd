import { createContext } from 'pindown';

const context = createContext();
const server = await context.listen({ host: '127.0.0.1', port: 0 });
const client = await context.connect({ host: '127.0.0.1', port: server.address().port });
const peer = await server.accept();

const weights = new Float32Array(2 ** 22).fill(0.5);
const [message] = await Promise.all([peer.receive(), client.send(weights, { tag: 1 })]);
console.log(
  `${message.data.length} verified bytes with tag ${message.tag}, over ${peer.info.device ?? 'TCP'}`,
);

await context.close();
