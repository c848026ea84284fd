// A peer of wire version 1, written from docs/internals/protocol.md and speaking recorded bytes.
// If this fails, released versions can no longer talk to this one: mend the code, never the recording.
import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { test } from 'node:test';
import { createContext } from 'pindown';
import { parseMessage } from '../../dist/wire/messages.js';
import { addon } from '../../dist/binding/addon.js';
import { host } from '../support/connected.js';

const { packets, frames, messages } = JSON.parse(
  readFileSync(new URL('fixtures/wire-1.json', import.meta.url)),
);
const [PLAIN, SEALED, PACKET, CHUNK] = [1, 2, 3, 4];
const large = Buffer.from('forty bytes, which is above the limit...');

class ReleasedPeer {
  #socket;
  #key;
  #counts = { dialer: 0, listener: 0 };
  #position = 0;

  constructor(port) {
    this.#socket = connect({ host, port });
  }

  async #read(length) {
    for (;;) {
      const bytes = this.#socket.read(length);
      if (bytes) return bytes;
      await once(this.#socket, 'readable');
    }
  }

  write(kind, body) {
    const header = Buffer.of(kind, 0, 0, 0);
    header.writeUIntLE(body.length, 1, 3);
    this.#socket.write(Buffer.concat([header, body]));
  }

  async read(kind) {
    const header = await this.#read(4);
    const body = await this.#read(header.readUIntLE(1, 3));
    // A packet without frames only acknowledges, and may come at any time.
    if (header[0] === PACKET && body.length === 24) return this.read(kind);
    assert.equal(header[0], kind);
    return body;
  }

  #tag(role, body) {
    return createHmac('sha256', this.#key).update(`${role}:${this.#counts[role]++}:`).update(body).digest();
  }

  say(text) {
    this.write(SEALED, Buffer.concat([this.#tag('dialer', text), Buffer.from(text)]));
  }

  async hear() {
    const body = await this.read(SEALED);
    assert.deepEqual(body.subarray(0, 32), this.#tag('listener', body.subarray(32)));
    return JSON.parse(body.subarray(32));
  }

  /** Resolves to the listener's greetings. */
  async greet(secret) {
    const own = [
      '{"type":"versions","versions":[1]}',
      `{"type":"hello","role":"dialer","nonce":"${'ab'.repeat(16)}","transport":"tcp","verify":true,` +
        '"eagerLimit":16,"window":65536,"peerTimeout":30000,"pageSize":4096}',
    ].map((text) => Buffer.from(text));
    this.#socket.write('pindown\n');
    for (const body of own) this.write(PLAIN, body);
    assert.equal(String(await this.#read(8)), 'pindown\n');
    const theirs = [await this.read(PLAIN), await this.read(PLAIN)];
    const hmac = createHmac('sha256', 'pindown');
    for (const field of [secret, ...own, ...theirs]) hmac.update(`${field.length}:`).update(field);
    this.#key = hmac.digest();
    return theirs.map((body) => JSON.parse(body));
  }

  sendPacket(hex) {
    this.write(PACKET, Buffer.from(hex, 'hex'));
  }

  async expectFrames(hex) {
    let seen = '';
    while (seen.length < hex.length) {
      const packet = await this.read(PACKET);
      assert.equal(packet.readBigUInt64LE(0), addon().checksum(packet, 8, packet.length, 0, this.#position));
      this.#position += packet.length - 24;
      seen += packet.toString('hex', 24);
    }
    assert.equal(seen, hex);
  }

  end() {
    this.#socket.end().resume();
  }
}

test('a peer of wire version 1 connects, exchanges small and large messages, and closes', async (t) => {
  const context = createContext({ transport: 'tcp' });
  t.after(() => context[Symbol.asyncDispose]());
  const server = await context.listen({ host, port: 0, secret: 'sesame' });
  const peer = new ReleasedPeer(server.address().port);
  const [{ versions }, hello] = await peer.greet('sesame');
  assert.ok(versions.includes(1));
  for (const field of [
    'role',
    'nonce',
    'transport',
    'verify',
    'eagerLimit',
    'window',
    'peerTimeout',
    'pageSize',
  ]) {
    assert.ok(field in hello, field);
  }
  peer.say('{"type":"proof"}');
  assert.equal((await peer.hear()).type, 'proof');
  peer.say('{"type":"offer","epoch":0,"tries":0,"received":0,"ports":[],"reason":""}');
  const { type, epoch, tries, received, ports } = await peer.hear();
  assert.deepEqual([type, epoch, tries, received, ports], ['offer', 0, 0, 0, []]);
  const connection = await server.accept();

  peer.sendPacket(packets.eagerAnnouncePing);
  assert.deepEqual(await connection.receive(), { tag: 7, data: Buffer.from('hello') });
  const incoming = connection.receive();
  await peer.expectFrames(frames.grant);
  peer.write(CHUNK, large);
  peer.sendPacket(packets.sent);
  assert.deepEqual(await incoming, { tag: 9, data: large });
  await peer.expectFrames(frames.done);

  const sends = [connection.send(Buffer.from('world'), { tag: 3 }), connection.send(large, { tag: 4 })];
  await peer.expectFrames(frames.eagerAnnounce);
  peer.sendPacket(packets.grant);
  assert.deepEqual(await peer.read(CHUNK), large);
  await peer.expectFrames(frames.sent);
  peer.sendPacket(packets.doneWindowAnnounceWithdraw);
  await Promise.all([...sends, peer.expectFrames(frames.dropped)]);

  peer.sendPacket(packets.closingEnd);
  assert.equal((await peer.hear()).type, 'goodbye');
  await peer.expectFrames(frames.end);
  peer.say('{"type":"goodbye"}');
  peer.end();
  assert.equal(await connection.closed, undefined);
});

test('the messages that set up and suspend an RDMA link keep their fields', () => {
  for (const message of messages)
    assert.deepEqual(parseMessage(Buffer.from(JSON.stringify(message))), message);
});
