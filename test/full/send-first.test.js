import { sendFirstTest } from '../support/ring.js';

for (const ranks of [2, 8]) for (const mebibytes of [1, 256]) sendFirstTest('rdma', ranks, mebibytes);
sendFirstTest('tcp', 8, 256);
