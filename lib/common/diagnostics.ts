import { channel } from 'node:diagnostics_channel';
import { debuglog } from 'node:util';
import { messageOf } from '../api/errors.js';

const debug = debuglog('pindown');

const channels = {
  connect: channel('pindown:connect'),
  refuse: channel('pindown:refuse'),
  'link-down': channel('pindown:link-down'),
  'link-up': channel('pindown:link-up'),
  close: channel('pindown:close'),
};

interface Subject {
  readonly remoteAddress: string | undefined;
  readonly remotePort: number | undefined;
  readonly device?: string | undefined;
}

/** Tells the subscribers of `pindown:EVENT`, and prints a line under NODE_DEBUG=pindown. */
export function report(
  event: keyof typeof channels,
  { remoteAddress, remotePort, device }: Subject,
  error?: unknown,
): void {
  if (debug.enabled) {
    const details = `${device === undefined ? '' : ` over ${device}`}${error === undefined ? '' : `: ${messageOf(error)}`}`;
    debug('%s %s port %s%s', event, remoteAddress, remotePort, details);
  }
  if (!channels[event].hasSubscribers) return;
  const message = {
    remoteAddress,
    remotePort,
    ...(device && { device }),
    ...(error !== undefined && { error }),
  };
  // A subscriber may do anything, so it runs outside the library's own step.
  queueMicrotask(() => {
    channels[event].publish(message);
  });
}

export const mismatches = channel('pindown:mismatch');

/** A subscriber may do anything, so it runs outside the protocol's own step. */
export function reportMismatch(mismatch: object): void {
  queueMicrotask(() => mismatches.publish(mismatch));
}
