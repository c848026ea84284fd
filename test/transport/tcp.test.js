import assert from 'node:assert/strict';
import { test } from 'node:test';
import { readOnlyBuffer } from '../faults/memory.js';
import { MiB, coded, withPair } from '../support/connected.js';
import { pattern } from '../support/pattern.js';
import { moveBothWays } from '../support/transfers.js';

test('a large message into read-only memory is refused, and the connection lives on', () =>
  withPair({ transport: 'tcp' }, async (pair) => {
    await Promise.all([
      assert.rejects(
        pair.far.receive({ into: readOnlyBuffer(pattern(MiB)) }),
        coded('VERBS', { message: /read-only/ }),
      ),
      assert.rejects(pair.near.send(pattern(MiB, 1)), coded('CANCELLED')),
    ]);
    await moveBothWays(pair, MiB);
  }));
