// Exposes bytes at the far end of a pair, and reads them at the near one.
import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Reader } from '../../dist/protocol/reads/reader.js';
import { assertPattern, pattern } from './pattern.js';
import { blockEventLoop } from './traffic.js';

export const BLOCK = 4096;
const MARGIN = Buffer.alloc(8, 0xa5);

export async function share({ near, farContext }, bytes, name = 'bytes') {
  const exposure = await farContext.expose(name, bytes);
  return { exposure, remote: await near.open(name) };
}

export async function readAll(remote, into = Buffer.alloc(remote.size)) {
  await remote.read([{ offset: 0, into }]);
  return into;
}

/** Reads each `[offset, length]` in one call, and checks it and the bytes on either side of its buffer. */
export async function assertRead(remote, bytes, ranges) {
  const buffers = ranges.map(([, length]) => Buffer.alloc(length + 2 * MARGIN.length, MARGIN[0]));
  const inner = (buffer) => buffer.subarray(MARGIN.length, -MARGIN.length);
  await remote.read(ranges.map(([offset], at) => ({ offset, into: inner(buffers[at]) })));
  for (const [at, [offset, length]] of ranges.entries()) {
    const expected = Buffer.concat([MARGIN, bytes.subarray(offset, offset + length), MARGIN]);
    assert.ok(buffers[at].equals(expected), `${length} bytes at offset ${offset} differ`);
  }
}

/** Fills the bytes with the number of a publication. */
export function stamp(bytes, number) {
  return bytes.fill(Buffer.from(Uint32Array.of(number).buffer));
}

/** The number in each block. It fails if a block has several. */
export function stampsOf(bytes) {
  return Array.from({ length: bytes.length / BLOCK }, (_, index) => {
    const block = bytes.subarray(index * BLOCK, (index + 1) * BLOCK);
    assert.ok(block.subarray(4).equals(block.subarray(0, -4)), `block ${index} is torn`);
    return new Uint32Array(Uint8Array.from(block.subarray(0, 4)).buffer)[0];
  });
}

/** What readers in this process are told by owners, until the test ends: `{ reader, method, question, answer }`. */
export function watchAnswers(t) {
  const answers = [];
  const { ask } = Reader.prototype;
  t.mock.method(Reader.prototype, 'ask', async function (method, question, signal) {
    const answer = await ask.call(this, method, question, signal);
    answers.push({ reader: this, method, question, answer });
    return answer;
  });
  return answers;
}

/** Keeps the event loop from turning until the reader has done. The two signal through files in `folder`. */
export function blockWhileRead(folder) {
  writeFileSync(join(folder, 'blocked'), '');
  for (let waits = 0; !existsSync(join(folder, 'read')); waits++) {
    assert.ok(waits < 3000, 'the reads needed the owner');
    blockEventLoop(20);
  }
}

/** The other side of `blockWhileRead`: reads scattered pages, odd ranges and then all of `pattern(remote.size)`. */
export async function readWhileBlocked(folder, remote) {
  while (!existsSync(join(folder, 'blocked'))) await sleep(10);
  const bytes = pattern(remote.size);
  const pages = Array.from({ length: 40 }, (_, at) => [(at * 7 * 65_536) % (bytes.length - 65_536), 65_536]);
  await assertRead(remote, bytes, [...pages, [1, 10], [BLOCK - 1, 30_000]]);
  assertPattern(await readAll(remote), bytes.length);
  writeFileSync(join(folder, 'read'), '');
  assert.equal(remote.oneSided, true);
}
