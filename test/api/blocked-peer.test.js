import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { createContext } from 'pindown';
import { MiB, coded, stillPending } from '../support/connected.js';
import { pattern } from '../support/pattern.js';
import { withPuppets } from '../support/puppet.js';

const options = { transport: 'tcp', peerTimeout: 1000, eagerLimit: MiB };

/** Whether the kernel is probing a closed window, on a socket with this local port. */
function windowIsFull(port) {
  const local = port.toString(16).toUpperCase().padStart(4, '0');
  return new RegExp(`^ *\\d+: \\w+:${local} \\S+ 01 \\S+ 04:`, 'm').test(
    readFileSync('/proc/net/tcp', 'latin1'),
  );
}

test('a TCP peer with a blocked event loop and a full window is not dead', () =>
  withPuppets(createContext(options), async ({ server, puppet }) => {
    const sleeper = puppet();
    const connection = await sleeper.join(server, options);
    await sleeper.call('block', 6000);
    const rounds = [1, 2, 3, 4];
    const sent = Promise.all([
      ...rounds.map((round) => connection.send(pattern(MiB, round))),
      connection.flush(),
    ]);
    while (!windowIsFull(server.address().port))
      assert.ok(await stillPending(sent, 20), 'the window never filled');
    await sent;
    for (const round of rounds) await sleeper.call('receive', MiB, round);
    await sleeper.finish();
  }));

test('a peer that is blocked while this end resumes is not dead', () =>
  withPuppets(createContext(options), async ({ context, server, puppet }) => {
    const sleeper = puppet();
    const connection = await sleeper.join(server, options);
    await sleeper.call('block', 2000);
    await context.suspend();
    await context.resume();
    await Promise.all([connection.send(pattern(9, 1)), sleeper.call('receive', 9, 1)]);
    await sleeper.finish();
  }));

test('a killed TCP peer is noticed at once', () =>
  withPuppets(createContext({ ...options, peerTimeout: 3_600_000 }), async ({ server, puppet }) => {
    const victim = puppet();
    const connection = await victim.join(server, options);
    const work = [connection.receive(), connection.send(pattern(2 * MiB)), connection.flush()];
    await Promise.all([...work.map((each) => assert.rejects(each, coded('PEER_LOST'))), victim.kill()]);
  }));
