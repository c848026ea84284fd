import { createContext } from 'pindown';

const context = createContext();
const group = await context.join();

const gradients = new Float32Array(2 ** 20).fill(group.rank + 1);
await group.allReduce(gradients); // Now every rank has the sum.
console.log(`rank ${group.rank} of ${group.size} has ${gradients[0]}`);

await context.close();
