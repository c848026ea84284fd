import { sendFirstTest } from '../support/ring.js';

for (const ranks of [2, 8]) sendFirstTest('tcp', ranks, 1);
sendFirstTest('tcp', 2, 256);
