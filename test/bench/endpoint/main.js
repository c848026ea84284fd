// One end of a Node peer. `main.js JOB` serves, and prints its port. `main.js JOB PORT` drives it: for each line of
// its input it runs the job's workload, and prints a sample.
import { createInterface } from 'node:readline';
import { allocate, checksum, cipher, delivery } from './transports/no-link.js';
import { bareLoop } from './transports/bare-loop.js';
import { net, tls } from './transports/net.js';
import { obviousAlone, obviousNet, obviousPindown } from './transports/obvious.js';
import { pindown } from './transports/pindown.js';
import { verbs } from './transports/verbs.js';
import { Batches } from './batches.js';
import { job, serving } from './control.js';
import { workloads } from './workloads.js';

const transports = {
  pindown,
  verbs,
  net,
  tls,
  checksum,
  cipher,
  delivery,
  allocate,
  obviousPindown,
  obviousNet,
  obviousAlone,
  bareLoop,
};
const transport = await transports[job.transport]();
const batches = new Batches(transport);

if (serving) {
  await batches.serve();
} else {
  let warm = job.firstWarm ?? job.warm;
  const requests = createInterface(process.stdin)[Symbol.asyncIterator]();
  while (!(await requests.next()).done) {
    console.log(JSON.stringify(await workloads[job.workload](batches, { ...job, warm })));
    warm = job.warm;
  }
  await batches.end();
}
process.exit(0);
