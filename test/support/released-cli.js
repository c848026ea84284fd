// Copies between this build's command line and the last release's, which speaks file protocol 1.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { MiB, assertSameTree, assertStatus, copy, workspace, writeFiles, writeSmallFiles } from './cli.js';
import { pattern } from './pattern.js';
import { releasedCli } from './released.js';

/** Defines a test for each role. `reruns` adds a second copy, which finds files in its way. */
export function testWithReleasedCli(transport, { reruns }) {
  for (const role of ['sender', 'receiver']) {
    test(`files are copied with the released ${role} over ${transport}`, async (t) => {
      const { source, destination } = workspace(t);
      const options = {
        flags: ['--transport', transport],
        [role]: { command: [process.execPath, releasedCli] },
      };
      writeSmallFiles(source, 5);
      writeFiles(source, { large: pattern(2 * MiB + 1), sparse: 'start' });
      fs.truncateSync(join(source, 'sparse'), MiB);
      fs.symlinkSync('large', join(source, 'link'));
      const ends = await copy(t, [source], destination, options);
      for (const end of ends) {
        assertStatus(end, 0);
        assert.deepEqual([end.summary.transport, end.summary.files, end.summary.links], [transport, 7, 1]);
      }
      const released = ends[role === 'sender' ? 0 : 1];
      assert.ok(!('bytesSent' in released.summary), 'that end was not the release');
      assertSameTree(source, join(destination, 'source'));
      if (!reruns) return;

      fs.truncateSync(join(source, 'large'), 2 ** 40);
      writeFiles(source, { '1/1': pattern(37, 99), new: 'new' });
      for (const end of await copy(t, [source], destination, options)) {
        assertStatus(end, 3);
        assert.deepEqual([end.summary.files, end.summary.identical, end.summary.kept], [1, 6, 2]);
      }
    });
  }
}
