// Which secret an end uses, and whom it admits.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { temporaryFolder } from '../../scripts/shell.js';
import { startChild } from '../support/child.js';
import { coded, host } from '../support/connected.js';
import { listening, tcpContext } from '../support/strangers.js';
import { bothWays } from '../support/traffic.js';

const secret = 'correct horse battery staple';
const dialer = new URL('fixtures/dialer.js', import.meta.url);

/** The environment of a user who has set nothing up. */
const newUser = (HOME = temporaryFolder()) => ({
  HOME,
  XDG_CONFIG_HOME: undefined,
  PINDOWN_SECRET: undefined,
});
const fileOf = ({ HOME }) => join(HOME, '.config/pindown/secret');

function setVariables(variables) {
  for (const [name, value] of Object.entries(variables)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}

function become(t, user) {
  const before = Object.fromEntries(Object.keys(user).map((name) => [name, process.env[name]]));
  t.after(() => setVariables(before));
  setVariables(user);
  return user;
}

function writeSecretFile(user, content, mode = 0o600) {
  fs.mkdirSync(dirname(fileOf(user)), { recursive: true });
  fs.writeFileSync(fileOf(user), content);
  fs.chmodSync(fileOf(user), mode);
}

async function assertBothRefuse(t, message) {
  const context = tcpContext(t);
  await assert.rejects(context.listen({ host, port: 0 }), coded('AUTH', { message }));
  await assert.rejects(context.connect({ host, port: 1 }), coded('AUTH', { message }));
}

for (const [name, listeners, dialers, source] of [
  ['a wrong secret', secret, 'another', /the `secret` that it was passed/],
  ['the default against a given one', secret, undefined, /the secret in PINDOWN_SECRET/],
  ['false at the dialer only', undefined, false, /no secret \(`secret: false`\)/],
  ['false at the listener only', false, undefined, /the secret in PINDOWN_SECRET/],
  ['zero bytes against false', new Uint8Array(4), false, /no secret/],
]) {
  test(`${name} gives AUTH, which names this end's source, and never reaches accept`, async (t) => {
    const { port, assertServing } = await listening(t, listeners);
    const error = await tcpContext(t)
      .connect({ host, port, secret: dialers, retry: true })
      .catch((reason) => reason);
    assert.deepEqual([error.code, error.peer], ['ERR_RDMA_AUTH', `${host}:${port}`]);
    assert.match(error.message, source);
    assert.match(error.message, /Give both the same one/);
    for (const value of [secret, 'another', process.env.PINDOWN_SECRET])
      assert.ok(!error.stack.includes(value));
    await assertServing();
  });
}

test('a secret is the same as text and as any kind of bytes', async (t) => {
  const { context, server, port } = await listening(t, secret);
  const bytes = new TextEncoder().encode(secret);
  for (const form of [bytes, bytes.buffer, new DataView(bytes.buffer)])
    await bothWays(
      { near: await context.connect({ host, port, secret: form }), far: await server.accept() },
      [1],
    );
});

test('with no secret given, a shared home is admitted and another is refused', async (t) => {
  const user = become(t, newUser());
  const { server, port, assertServing } = await listening(t);
  assert.match(fs.readFileSync(fileOf(user), 'utf8'), /^[0-9a-f]{64}\n$/);
  assert.equal(fs.statSync(fileOf(user)).mode & 0o777, 0o600);

  const stranger = newUser();
  const { stdout } = await startChild(dialer, { args: [port], env: stranger }).succeeded();
  assert.ok(stdout.startsWith('ERR_RDMA_AUTH') && stdout.includes(fileOf(stranger)), stdout);
  await assertServing();

  const friend = startChild(dialer, { args: [port], env: user });
  assert.equal(String((await (await server.accept()).receive()).data), 'let me in');
  assert.equal((await friend.succeeded()).stdout, '');
});

test('64 processes that start at once in an empty home agree on one secret', async () => {
  const env = newUser();
  const script = new URL('fixtures/first-use.js', import.meta.url);
  const children = Array.from({ length: 64 }, () => startChild(script, { env }));
  // Each has found that there is no file, so all but one lose the race.
  await Promise.all(children.map((child) => child.receive()));
  fs.writeFileSync(join(env.HOME, 'go'), '');
  const outcomes = await Promise.all(children.map((child) => child.succeeded()));
  assert.deepEqual(
    new Set(outcomes.map(({ stdout }) => stdout)),
    new Set([fs.readFileSync(fileOf(env), 'utf8')]),
  );
  assert.deepEqual(fs.readdirSync(dirname(fileOf(env))), ['secret']);
});

test('PINDOWN_SECRET outranks the file, and an absolute XDG_CONFIG_HOME the home', async (t) => {
  const user = become(t, { ...newUser(), PINDOWN_SECRET: secret, XDG_CONFIG_HOME: temporaryFolder() });
  const { context, port } = await listening(t);
  await context.connect({ host, port, secret });
  assert.deepEqual(fs.readdirSync(user.XDG_CONFIG_HOME), []);
  delete process.env.PINDOWN_SECRET;
  await listening(t);
  assert.deepEqual([fs.readdirSync(user.XDG_CONFIG_HOME), fs.readdirSync(user.HOME)], [['pindown'], []]);
  process.env.XDG_CONFIG_HOME = 'relative';
  await listening(t);
  assert.ok(fs.existsSync(fileOf(user)));
});

test('what an editor adds around the secret in a file does not count', async (t) => {
  const user = become(t, newUser());
  const { context, port } = await listening(t, 'sésame');
  for (const content of ['sésame', 'sésame\r\n', '\ufeffsésame\n', '\n sésame\t\n\n']) {
    writeSecretFile(user, content);
    await context.connect({ host, port });
  }
});

test('a secret that is empty, not text or open to others is refused, with the remedy', async (t) => {
  const user = become(t, newUser());
  for (const [content, mode, message] of [
    ['', 0o600, /secret" is empty\. Put one line/],
    [' \r\n', 0o600, /is empty/],
    [Buffer.from('\ufeffsesame', 'utf16le'), 0o600, /is not UTF-8 text/],
    [secret, 0o644, /open to other users \(mode 644\)\. Run `chmod 600`/],
    [secret, 0o640, /open to other users/],
    [secret, 0o602, /open to other users/],
  ]) {
    writeSecretFile(user, content, mode);
    await assertBothRefuse(t, message);
  }
  process.env.PINDOWN_SECRET = '';
  await assertBothRefuse(t, /PINDOWN_SECRET is empty/);
});

test('without a usable home, the error gives the remedies', async (t) => {
  const user = become(t, newUser());
  fs.mkdirSync(fileOf(user), { recursive: true });
  for (const home of [user.HOME, '/dev/null', 'relative']) {
    process.env.HOME = home;
    await assertBothRefuse(t, /cannot be used: .*Set PINDOWN_SECRET .*pass `secret`.*XDG_CONFIG_HOME/);
  }
  await (await listening(t, secret)).assertServing();
});
