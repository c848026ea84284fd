// A peer that is written from docs/internals/protocol.md, and speaks recorded bytes. It shows any change of the wire
// format. If the change is meant, update that page, run this file with PINDOWN_RECORD=1, and read the recording's diff.
import assert from 'node:assert/strict';
import { createHash, pbkdf2Sync } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { test } from 'node:test';
import tls from 'node:tls';
import { addon } from '../../dist/binding/addon.js';
import { FrameType, PROTOCOL_FRAME_SIZE, writeProtocolFrame } from '../../dist/wire/frames.js';
import { parseMessage } from '../../dist/wire/messages.js';
import { Span } from '../../dist/wire/span.js';
import { host, stillPending } from '../support/connected.js';
import { listening } from '../support/strangers.js';

const recordingFile = new URL('fixtures/wire.json', import.meta.url);
const recording = JSON.parse(readFileSync(recordingFile));
const renewing = Boolean(process.env.PINDOWN_RECORD);
const { version } = JSON.parse(readFileSync('package.json'));
const [MESSAGE, PACKET, CHUNK] = [1, 2, 3];
const PACKET_HEADER = 24;
const large = Buffer.from('forty bytes, which is above the limit...');

function record(kind, body) {
  const header = Buffer.of(kind, 0, 0, 0);
  header.writeUIntLE(body.length, 1, 3);
  return Buffer.concat([header, Buffer.from(body)]);
}

/** Only for a new recording. A string is a frame in hexadecimal. */
function encode(frame) {
  if (typeof frame === 'string') return frame;
  const span = new Span(Buffer.alloc(PROTOCOL_FRAME_SIZE));
  writeProtocolFrame(span, 0, { ...frame, type: FrameType[frame.type] });
  return span.bytes.toString('hex');
}

class RecordedPeer {
  /** How much of each stream of frames has passed. */
  position = { said: 0, heard: 0 };
  #socket;
  #unread = [];
  #credits = 0;

  constructor(port) {
    this.#socket = connect({ host, port });
  }

  async #bytes(length) {
    for (;;) {
      const bytes = this.#socket.read(length);
      if (bytes) return bytes;
      await once(this.#socket, 'readable');
    }
  }

  async #record() {
    const header = await this.#bytes(4);
    const body = await this.#bytes(header.readUIntLE(1, 3));
    // A packet without frames only acknowledges, and may come at any time.
    return header[0] === PACKET && body.length === PACKET_HEADER ? this.#record() : [header[0], body];
  }

  async read(kind) {
    const [found, body] = await (this.#unread.shift() ?? this.#record());
    assert.equal(found, kind);
    return body;
  }

  write(kind, body) {
    this.#socket.write(record(kind, body));
  }

  say(message) {
    this.write(MESSAGE, JSON.stringify(message));
  }

  async hear() {
    return JSON.parse(await this.read(MESSAGE));
  }

  async greet(secret) {
    const greeting = { type: 'versions', versions: [3], release: version };
    this.#socket.write('pindown\n');
    this.say(greeting);
    assert.equal(String(await this.#bytes(8)), 'pindown\n');
    assert.deepEqual(await this.hear(), greeting);

    const salt = 'pindown pre-shared key';
    const psk = pbkdf2Sync(
      createHash('sha256').update(salt).update(secret).digest(),
      salt,
      100_000,
      32,
      'sha256',
    );
    this.#socket = tls.connect({
      socket: this.#socket,
      ciphers: 'TLS_AES_128_GCM_SHA256',
      pskCallback: () => ({ psk, identity: 'pindown' }),
    });
    await once(this.#socket, 'secureConnect');
  }

  /** Sends the frames that were recorded under `name`, in one packet. */
  sendFrames(name, ...frames) {
    if (renewing) recording.said[name] = frames.map(encode).join('');
    const packet = Buffer.concat([Buffer.alloc(PACKET_HEADER), Buffer.from(recording.said[name], 'hex')]);
    packet.writeBigUInt64LE(BigInt(this.position.heard), 8);
    packet.writeBigUInt64LE(BigInt(this.#credits), 16);
    packet.writeBigUInt64LE(addon().checksum(packet, 8, packet.length, 0, this.position.said));
    this.position.said += packet.length - PACKET_HEADER;
    this.#credits = 0;
    this.write(PACKET, packet);
  }

  async #moreFramesCome() {
    const next = (this.#unread[0] ??= this.#record());
    return !(await stillPending(next, 500)) && (await next)[0] === PACKET;
  }

  async expectFrames(name) {
    let seen = '';
    do {
      const packet = await this.read(PACKET);
      assert.equal(
        packet.readBigUInt64LE(0),
        addon().checksum(packet, 8, packet.length, 0, this.position.heard),
      );
      this.position.heard += packet.length - PACKET_HEADER;
      this.#credits++;
      seen += packet.toString('hex', PACKET_HEADER);
    } while (renewing ? await this.#moreFramesCome() : seen.length < recording.heard[name].length);
    if (renewing) recording.heard[name] = seen;
    assert.equal(seen, recording.heard[name], name);
  }

  end() {
    this.#socket.end().resume();
  }
}

test('a recorded peer connects, exchanges small and large messages, and closes', async (t) => {
  const { server, port } = await listening(t, 'sesame');
  const peer = new RecordedPeer(port);
  if (renewing) Object.assign(recording, { said: {}, heard: {} });
  await peer.greet('sesame');
  const [hello] = recording.messages;
  peer.say(hello);
  assert.deepEqual(Object.keys(await peer.hear()).sort(), Object.keys(hello).sort());
  const offer = { type: 'offer', epoch: 0, tries: 0, received: 0, ports: [], reason: '' };
  peer.say(offer);
  assert.deepEqual(await peer.hear(), offer);
  const connection = await server.accept();

  const announce = { type: 'announce', channel: 0, id: 0, number: 0, tag: 9, size: large.length };
  peer.sendFrames('eagerAnnouncePing', '010500000700000068656c6c6f000000', announce, { type: 'ping' });
  assert.deepEqual(await connection.receive(), { tag: 7, data: Buffer.from('hello') });
  const incoming = connection.receive();
  await peer.expectFrames('grant');
  peer.write(CHUNK, large);
  const checksum = addon().checksum(large, 0, large.length, 0, 0);
  peer.sendFrames('sent', {
    type: 'sent',
    epoch: 0,
    length: large.length,
    pageBoundary: 0,
    checksum,
  });
  assert.deepEqual(await incoming, { tag: 9, data: large });
  await peer.expectFrames('done');

  const sends = [connection.send(Buffer.from('world'), { tag: 3 }), connection.send(large, { tag: 4 })];
  await peer.expectFrames('eagerAnnounce');
  peer.sendFrames('grant', {
    type: 'grant',
    standing: false,
    epoch: 0,
    number: 0,
    offset: 0,
    length: large.length,
    failures: 0,
  });
  assert.deepEqual(await peer.read(CHUNK), large);
  await peer.expectFrames('sent');
  peer.sendFrames(
    'doneWindowAnnounceWithdraw',
    { type: 'done', number: 0 },
    { type: 'window', channel: 0, freed: 389 },
    { ...announce, number: 1 },
    { type: 'withdraw', number: 1 },
  );
  await Promise.all([...sends, peer.expectFrames('dropped')]);

  peer.sendFrames('closingEnd', { type: 'closing', taken: peer.position.heard }, { type: 'end' });
  assert.equal((await peer.hear()).type, 'goodbye');
  await peer.expectFrames('end');
  peer.say({ type: 'goodbye' });
  peer.end();
  assert.equal(await connection.closed, undefined);
  if (renewing) writeFileSync(recordingFile, `${JSON.stringify(recording, undefined, 2)}\n`);
});

test('the messages that set up and suspend an RDMA link keep their fields', () => {
  for (const message of recording.messages)
    assert.deepEqual(parseMessage(Buffer.from(JSON.stringify(message))), message);
});
