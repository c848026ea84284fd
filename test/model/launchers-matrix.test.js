// One unchanged program, under every launcher and at every size.
import { test } from 'node:test';
import { assertJob, jobProgram, launchers, useCluster } from '../support/launchers.js';

const cluster = useCluster();

for (const name of Object.keys(launchers)) {
  for (const size of [1, 2, 3, 7, 16]) {
    test(`${name}, ${size} ranks`, async () => {
      assertJob(await cluster.launch(name, size, [process.execPath, jobProgram]), size);
    });
  }
}
