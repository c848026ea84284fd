import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { createContext } from 'pindown';
import { host, withPair } from '../support/connected.js';
import { bothWays } from '../support/traffic.js';

const bytes = Buffer.alloc(8);
const detached = new ArrayBuffer(8);
structuredClone(detached, { transfer: [detached] });

/** For each argument: values of the wrong type, then values out of range. */
const BYTES = [['text', 5, null, {}, detached], []];
const SIGNAL = { signal: [[null, {}, 'stop'], []] };
const TAG = {
  tag: [
    ['1', 1n, null],
    [-1, 0.5, 2 ** 32, NaN],
  ],
};
const TIMEOUT = [
  ['1', null],
  [0, 2 ** 31, Infinity],
];
const COUNT = [
  ['1', null],
  [-1, 0.5],
];
const FLAG = [[0, 'yes'], []];
const ADDRESS = {
  host: [[5, ''], []],
  port: [
    ['80', undefined],
    [-1, 65536],
  ],
  secret: [
    [5, null, [1]],
    ['', new Uint8Array()],
  ],
};

function* mistakes(name, [wrongTypes, wrongRanges]) {
  for (const [values, type] of [
    [wrongTypes, TypeError],
    [wrongRanges, RangeError],
  ]) {
    for (const value of values)
      yield [value, (error) => error instanceof type && error.message.includes(`"${name}`)];
  }
}

function* optionMistakes(options, valid) {
  yield* mistakes('options', [[null, 5, 'text', [], bytes], []]);
  yield* mistakes('misspelt', [[{ ...valid, misspelt: 1 }], []]);
  for (const [name, values] of Object.entries(options)) {
    for (const [value, expected] of mistakes(name, values)) yield [{ ...valid, [name]: value }, expected];
  }
}

function assertEachThrows(call, cases) {
  for (const [value, expected] of cases) assert.throws(() => call(value), expected, inspect(value));
}

// A call that throws instead of rejecting fails here, outside `assert.rejects`.
async function assertEachRejects(call, cases) {
  for (const [value, expected] of cases)
    await assert.rejects(call(value), expected, `${call} ${inspect(value)}`);
}

test('createContext names the option that is wrong', () => {
  const options = {
    transport: [['udp', null], []],
    device: [
      [5, '', ['mlx5_0', 5]],
      ['mlx5_0:', 'mlx5_0:0', ':1', [], ['mlx5_0', ':1'], '^', 'mlx5_0,^mlx5_1'],
    ],
    gidIndex: [['1'], [-1, 256]],
    pkey: [['1'], [0, 0x8000, 0x10000]],
    trafficClass: [['1'], [-1, 256]],
    serviceLevel: [['1'], [-1, 16]],
    pinLimit: COUNT,
    cache: FLAG,
    verify: FLAG,
    eagerLimit: [['1'], [-1, 2 ** 30]],
    maxMessageSize: COUNT,
    maxUnreceived: [['1'], [0]],
    peerTimeout: TIMEOUT,
    poll: [['fast', true], []],
  };
  assertEachThrows(createContext, optionMistakes(options));
  const absent = Object.fromEntries(Object.keys(options).map((name) => [name, undefined]));
  assert.equal(createContext(absent).stats().pinnedBytes, 0);
});

test('every method names the argument that is wrong, and harms nothing', () =>
  withPair({ transport: 'tcp' }, async (pair) => {
    const { near, nearContext: context, server } = pair;
    const address = { host, port: server.address().port };
    const dialing = { ...ADDRESS, ...SIGNAL, timeout: TIMEOUT };
    await assertEachRejects((value) => context.listen(value), optionMistakes(ADDRESS, address));
    await assertEachRejects((value) => context.connect(value), optionMistakes(dialing, address));
    await assertEachRejects((value) => context.pin(value), mistakes('bytes', BYTES));
    await assertEachRejects(
      (value) => context.suspend(value),
      optionMistakes({ ...SIGNAL, timeout: TIMEOUT }),
    );
    await assertEachRejects((value) => context.close(value), optionMistakes(SIGNAL));
    await assertEachRejects((value) => server.accept(value), optionMistakes(SIGNAL));
    await assertEachRejects((value) => near.send(value), mistakes('data', BYTES));
    await assertEachRejects((value) => near.send([bytes, value]), mistakes('data[1]', BYTES));
    await assertEachRejects((value) => near.send(bytes, value), optionMistakes({ ...SIGNAL, ...TAG }));
    await assertEachRejects(
      (value) => near.receive(value),
      optionMistakes({ ...SIGNAL, ...TAG, into: BYTES }),
    );
    await assertEachRejects((value) => near.flush(value), optionMistakes(SIGNAL));
    await assertEachRejects((value) => near.close(value), optionMistakes(SIGNAL));
    assertEachThrows((value) => context.evict(value), mistakes('bytes', BYTES));
    assertEachThrows((value) => near.discard(value), optionMistakes(TAG));
    await bothWays(pair, [1]);
  }));
