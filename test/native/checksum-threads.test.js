import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { createContext } from 'pindown';
import { addon } from '../../dist/binding/addon.js';
import { run, temporaryFolder } from '../../scripts/shell.js';
import { pattern } from '../support/pattern.js';

const threadCount = () => readdirSync('/proc/self/task').length;

test('threads give the checksums that one thread does, and end when closed', () => {
  const before = threadCount();
  const threads = new (addon().ChecksumThreads)(3);
  assert.equal(threadCount(), before + 3);
  const buffers = [0, 1, 300, 70_000, 2 ** 20, 2 ** 20].map((size, round) => pattern(size + 5, round));
  const jobs = buffers.map(({ length }, at) => [at % 5, length, at, 2 ** 40 + at]);
  const expected = jobs.map((job, at) => addon().checksum(buffers[at], ...job));
  assert.deepEqual([...threads.checksums(buffers, Float64Array.from(jobs.flat()))], expected);
  threads.close();
  assert.throws(() => threads.checksums([], new Float64Array()), { code: 'ERR_RDMA_CLOSED' });
});

test('a range outside its buffer is refused, even if a getter detaches that buffer', () => {
  const threads = new (addon().ChecksumThreads)(1);
  const [first, cells] = [pattern(5000), Float64Array.of(0, 5000, 0, 0, 0, 5000, 0, 0)];
  assert.throws(() => threads.checksums([first, pattern(4999)], cells), RangeError);
  assert.throws(() => threads.checksums([first], cells), RangeError);
  const get = () => (structuredClone(first.buffer, { transfer: [first.buffer] }), pattern(5000));
  assert.throws(() => threads.checksums(Object.defineProperty([first], 1, { get }), cells), RangeError);
  threads.close();
  assert.throws(() => createContext({ checksumThreads: -1 }), RangeError);
});

test('the threads are clean under ThreadSanitizer', () => {
  const program = join(temporaryFolder(), 'hash-threads');
  const sources = ['test/native/fixtures/hash-threads.cpp', 'native/checksum/hash_threads.cpp', '-Inative'];
  run('g++', ['-std=c++17', '-O1', '-g', '-fsanitize=thread', '-o', program, ...sources]);
  // GCC 12's runtime cannot cope with the wide address randomisation of newer kernels. A race makes it exit with 66.
  assert.match(run('setarch', ['-R', program]), /^\d{4} jobs\n$/);
});
