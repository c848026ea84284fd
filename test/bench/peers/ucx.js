// ucx_perftest's tag_lat and tag_bw, held to the device so that it cannot use shared memory.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryFolder } from '../../../scripts/shell.js';
import { KiB, depthFor } from '../units.js';
import { countFor, isInstalled, runTool } from './tool.js';

const Column = { percentile: 2, messageRate: 8 };

/** What holds UCX to the device. */
export function environmentFor({ isModel, port: { device, number, gidIndex } }) {
  if (!isModel) return { UCX_TLS: 'rc', UCX_NET_DEVICES: `${device}:${number}`, UCX_IB_GID_INDEX: gidIndex };
  return {
    UCX_MODULES: 'ib',
    // The model has no datagrams, so TCP serves for wire-up.
    UCX_TLS: 'rc_verbs,tcp:aux',
    UCX_NET_DEVICES: `${device}:${number},lo`,
    // One path keeps a 64 KiB read whole, and so unmoved. pindown also inlines 128 bytes.
    UCX_IB_NUM_PATHS: 1,
    UCX_IB_TX_MIN_INLINE: 128,
  };
}

/** Each test is a line that begins with its name. A run reports one percentile, of its last 2,048 round trips. */
function testsFor({ workload, sizes }, place) {
  if (workload === 'latency') {
    const count = place.isEmulated ? 3000 : 20_000;
    return [50, 99].map((rank) => `p${rank} -t tag_lat -s 64 -R ${rank} -n ${count} -w ${count / 2}`);
  }
  return sizes.map((size) => {
    const count = countFor(size, place);
    return `${size} -t tag_bw -s ${size} -O ${depthFor(size)} -n ${count} -w ${Math.ceil(count / 5)}`;
  });
}

export function ucx(job, place, options) {
  if (!isInstalled(options.ucxPerftest)) {
    return { absent: "For UCX, put conda-forge's ucx_perftest on PATH, or name it in PINDOWN_UCX_PERFTEST." };
  }
  const batch = join(temporaryFolder(), 'batch');
  const tests = testsFor(job, place);
  writeFileSync(batch, `${tests.join('\n')}\n`);
  const tool = {
    words: [options.ucxPerftest, '-b', batch],
    clientWords: ['-f', '-v'],
    env: environmentFor(place),
    unmovedAbove: 32 * KiB,
  };
  const column = job.workload === 'latency' ? Column.percentile : Column.messageRate;
  return {
    async measure() {
      const output = await runTool(tool, place, options);
      const rows = output.split('\n').map((line) => line.split(','));
      const figures = rows
        .filter(([name]) => /^p?\d+$/.test(name))
        .map((row) => [row[0], Number(row[column])]);
      if (figures.length !== tests.length) throw new Error(`ucx_perftest left out some figures:\n${output}`);
      return Object.fromEntries(figures);
    },
  };
}
