// One end of a Node peer. It does what peers/node.js asks.
import { parent } from '../../support/parent.js';
import { prepareTraffic } from './traffic.js';
import { workloads } from './workloads.js';

const { role, carrier, ...settings } = JSON.parse(process.argv[2]);
const { listen, connect } = await import(`./${carrier}-carrier.js`);
process.on('disconnect', () => process.exit(1));

async function open() {
  if (role === 'receiver') return connect((await parent.receive()).port, settings);
  const { port, accepted } = await listen(settings);
  await parent.send(port);
  await parent.receive();
  return accepted;
}

const channel = await open();
await parent.send('connected');

for (let request = await parent.receive(); !request.stop; request = await parent.receive()) {
  const job = request.prepare;
  const traffic = prepareTraffic(channel, { ...job, role, fresh: settings.fresh });
  gc();
  await parent.send('prepared');
  await parent.receive();
  const sample = await workloads[job.workload](traffic, job);
  await traffic.check();
  await parent.send(sample);
}
await parent.send('stopping');
process.exit(0);
