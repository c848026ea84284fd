// For test/pair/, where the same file runs in two linked guests. They keep in step through a shared folder, not the cable.
import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { guestAddress, otherHost } from '../guest/network.js';
import { cable } from './cable.js';

const mailbox = process.env.PINDOWN_TEST_MAILBOX;
if (mailbox === undefined) throw new Error('This file needs two guests. Run it with: npm test -- FILE');

const host = Number(process.env.PINDOWN_TEST_HOST);
const peer = otherHost(host);

export const role = host === 1 ? 'server' : 'client';
export const address = guestAddress(host);
export const peerAddress = guestAddress(peer);

let testsDefined = 0;
let currentTest = 0;
let exchanges = 0;

const isPosted = (name) => existsSync(join(mailbox, name));
const peerIsGone = () => isPosted(`gone-${peer}`);
const peerHasLeftTest = () => isPosted(`${currentTest}-left-${peer}`) || peerIsGone();

function post(name, value) {
  const path = join(mailbox, name);
  writeFileSync(`${path}.draft`, JSON.stringify({ value }));
  renameSync(`${path}.draft`, path);
}

async function until(condition) {
  while (!condition()) await sleep(25);
}

/** Both hosts call this at the same step. Each gets the other's value, through JSON. */
export async function exchange(value) {
  const step = `${currentTest}-${++exchanges}`;
  const reply = `${step}-${peer}`;
  post(`${step}-${host}`, value);
  await until(() => isPosted(reply) || peerHasLeftTest());
  if (!isPosted(reply)) throw new Error(`Host ${peer} left the test before this step.`);
  return JSON.parse(readFileSync(join(mailbox, reply), 'utf8')).value;
}

export async function barrier() {
  await exchange();
}

/** Cuts the other guest's power. Only a file's last test may do this. */
export async function powerOffPeer() {
  post(`power-off-${peer}`);
  await until(peerIsGone);
}

/** What the other guest awaits meanwhile. It never settles. */
export function untilPoweredOff() {
  return until(() => false);
}

/** Like `test`, but both hosts begin and end it together, and the cable is put right afterwards. */
export function pairTest(name, body) {
  const number = ++testsDefined;
  test(name, async (t) => {
    currentTest = number;
    exchanges = 0;
    try {
      await barrier();
      await body(t);
    } finally {
      post(`${number}-left-${host}`);
      await until(peerHasLeftTest);
      await cable.restore();
    }
  });
}
