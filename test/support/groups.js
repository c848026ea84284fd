// Several ranks in this process, each with a context of its own.
import assert from 'node:assert/strict';
import { createContext } from 'pindown';
import { host } from './connected.js';
import { freePort } from './sshd.js';

export const range = (count) => Array.from({ length: count }, (_, index) => index);

/** A context that is disposed of after the test `t`. */
export function contextFor(t, options) {
  const context = createContext(options);
  t.after(() => context[Symbol.asyncDispose]());
  return context;
}

/** The options of `join` that all ranks share. */
export const meetingOf = async (size) => ({ size, host, port: await freePort(), timeout: 240_000 });

/** Resolves to `{ groups, contexts, meeting }`, by rank. */
export async function joined(t, size, options) {
  const meeting = await meetingOf(size);
  const contexts = range(size).map(() => contextFor(t, options));
  const groups = await Promise.all(contexts.map((context, rank) => context.join({ ...meeting, rank })));
  return { groups, contexts, meeting };
}

/** Has every group do `work` at once. */
export const onAll = (groups, work) => Promise.all(groups.map((group) => work(group, group.rank)));

/** Asserts that every one of the promises rejects as `expected`. */
export const allReject = (promises, expected) =>
  Promise.all(promises.map((each) => assert.rejects(each, expected)));
