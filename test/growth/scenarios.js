// Every row of the benchmark. `run(count, measure)` works with `count` items, which is `size` or ten times that.
import { messaging } from './messaging.js';
import { pinning } from './pinning.js';
import { verbs } from './verbs.js';

export const scenarios = { ...messaging, ...pinning, ...verbs };
