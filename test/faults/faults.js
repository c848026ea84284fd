// Controls the preloaded fault library. Faults and counts cover the whole process.
import { addon } from './addon.js';

const blockSize = 512;
const actions = { none: 0, flipByte: 1, repeatBlock: 2, failQueuePairs: 3, kill: 4, refuse: 5 };
const counts = [
  'registrations',
  'deregistrations',
  'relaxedRegistrations',
  'refusals',
  'sends',
  'refusedSends',
  'damagedSends',
  'failedQueuePairs',
];
const readings = ['registeredBytes', 'damagedAddress', 'trafficClass', 'serviceLevel'];

function set(controls) {
  for (const [name, value] of Object.entries(controls)) {
    addon.writeFrame(`fault_${name}`, Math.min(value, Number.MAX_SAFE_INTEGER));
  }
}

/** Strikes the `nth` send from now whose length is in range, and `times` in all. One such fault is armed at a time. */
function arm(action, { nth = 1, times = 1, minLength = 0, maxLength = Infinity }) {
  set({ minLength, maxLength, sendsToSpare: nth - 1, strikesLeft: times, action });
}

function armDamage(action, span, { offset, minLength = 0, ...trigger }) {
  set({ offset });
  arm(action, { ...trigger, minLength: Math.max(minLength, offset + span) });
}

export const faults = {
  /** ENOMEM for each region over `above` bytes, or that takes the total over `beyond`. With no argument, for all. */
  refuseRegistrations({ above = Infinity, beyond = Infinity } = { above: -1 }) {
    set({ refuseAbove: above, refuseBeyond: beyond });
  },

  /** Inverts the byte at `offset` of a send, on the wire only. */
  flipByte(options) {
    armDamage(actions.flipByte, 1, options);
  },

  /** Overwrites the 512 bytes at `offset` of a send with the 512 before them, on the wire only. */
  repeatBlock(options) {
    if (!(options.offset >= blockSize)) throw new RangeError(`offset must be at least ${blockSize}`);
    armDamage(actions.repeatBlock, blockSize, options);
  },

  /** Puts every queue pair into the error state: now, or just before the send that `trigger` picks. */
  failQueuePairs(trigger) {
    if (trigger) arm(actions.failQueuePairs, trigger);
    else addon.call('fault_failQueuePairs');
  },

  /** SIGKILL, just before the send that `trigger` picks. */
  kill(trigger = {}) {
    arm(actions.kill, trigger);
  },

  /** The driver refuses the send that `trigger` picks, after it has posted those before it in the chain. */
  refuseSend(trigger) {
    arm(actions.refuse, trigger);
  },

  /** Ends every fault, and keeps the counts. */
  disarm() {
    set({ action: actions.none, refuseAbove: Infinity, refuseBeyond: Infinity });
  },

  /** Ends every fault, and zeroes the counts. */
  reset() {
    faults.disarm();
    set(Object.fromEntries(counts.map((name) => [name, 0])));
  },

  observed() {
    return Object.fromEntries(
      [...counts, ...readings].map((name) => [name, addon.readControl(`fault_${name}`)]),
    );
  },
};
