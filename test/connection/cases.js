// What a connection does, whatever carries it. unit/ runs these over TCP, and rxe/ over RDMA.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { withPair } from '../support/connected.js';
import { endingCases } from './endings.js';
import { messageCases } from './messages.js';
import { observingCases } from './observing.js';
import { obviousCases } from './obvious.js';
import { readCases } from './reads.js';
import { receivedCases } from './received.js';
import { requestCases } from './requests.js';
import { serviceCases } from './services.js';
import { streamCases } from './streams.js';
import { suspensionCases } from './suspension.js';

const defaultGroups = [
  messageCases,
  endingCases,
  obviousCases,
  receivedCases,
  requestCases,
  serviceCases,
  readCases,
  observingCases,
  streamCases,
  suspensionCases,
];

export function connectionCases(transport, guard = (body) => body, groups = defaultGroups) {
  function pairTest(name, ...rest) {
    const [body, options] = rest.reverse();
    test(
      `${transport}: ${name}`,
      guard((t) =>
        withPair({ transport, ...options }, (pair) => {
          assert.equal(pair.near.info.transport, transport);
          return body(pair, t);
        }),
      ),
    );
  }
  for (const cases of groups) cases(pairTest);
}
