// Runs where the device is. Rows take turns within each round, so a noisy minute hurts them all alike.
import { writeFileSync } from 'node:fs';
import { command } from '../../scripts/shell.js';
import { nodePeer } from './peers/node.js';
import { perftest } from './peers/perftest.js';
import { ucx } from './peers/ucx.js';
import { findPlace } from './place.js';
import { plan } from './plan.js';

const options = JSON.parse(process.argv[2]);

/** Each gives `{ measure(), close?() }`, or `{ absent }` with what to install. */
const peers = { node: nodePeer, perftest, ucx };

async function takeTurn(row, peer) {
  if (row.absent || row.failure) return;
  try {
    row.samples.push(await peer.measure());
  } catch (error) {
    row.failure = error.message;
  }
}

async function measureTable({ workload, sizes, rows }, place) {
  const turns = rows.map((row) => {
    const fitting = sizes?.filter((size) => size <= (row.job?.largest ?? Infinity));
    const peer = peers[row.peer]({ ...row.job, workload, sizes: fitting }, place, options);
    row.absent = peer.absent;
    return [row, peer];
  });
  for (let round = 0; round < options.rounds; round++) {
    for (const [row, peer] of round % 2 ? turns.toReversed() : turns) await takeTurn(row, peer);
  }
  for (const [, peer] of turns) await peer.close?.();
}

await command(async () => {
  const place = findPlace(options);
  const tables = plan(options);
  for (const table of tables) {
    const began = performance.now();
    await measureTable(table, place);
    console.log(`Measured ${table.name} in ${Math.round((performance.now() - began) / 1000)} s`);
  }
  writeFileSync(
    process.argv[3],
    JSON.stringify({ place: place.description, rounds: options.rounds, tables }),
  );
});
