import { setMaxListeners } from 'node:events';
import { openReceivingFolder } from '../../files/destination/destination.js';
import { Policy } from '../../files/destination/policy.js';
import { DEFAULT_OPTIONS } from '../../files/options.js';
import { receiveFiles } from '../../files/receive/receiver.js';
import { describeTransport, peerOf } from '../address.js';
import { type Command, UsageError } from '../command-line.js';
import { FOR_COPYING, serve } from '../endpoint.js';
import { givenSecret } from '../secret.js';
import { reportTransfer } from './transfer.js';

const SENDERS_AT_ONCE = 16;

/** `pindown receive`. */
export const receive: Command = {
  name: 'receive',
  operands: 'DIR',
  summary: 'take files from senders into DIR',
  details: `Takes files from "pindown send" into DIR, which is made if it is missing. A file
gets its name only when it is whole, verified and synced. Both ends need the
same secret.`,
  options: ['host', 'port', 'once', 'overwrite', 'secret-file', 'no-encrypt'],
  optionHelp: { 'no-encrypt': 'do not encrypt, if the sender is told so too' },

  async run(options, [directory, ...extra], signal) {
    if (!directory || extra.length > 0) throw new UsageError('"pindown receive" needs exactly one folder.');
    const policy = new Policy(DEFAULT_OPTIONS, options.overwrite ? 'replace' : 'keep');
    const openFolder = () => openReceivingFolder(directory, policy);
    const open = async () => ({ root: await openFolder() });
    const secret = await givenSecret(options);
    setMaxListeners(SENDERS_AT_ONCE + 1, signal);
    return serve(options, signal, {
      secret,
      tuning: FOR_COPYING,
      peersAtOnce: SENDERS_AT_ONCE,
      // Find out now, and not when the first sender comes, if the folder is unusable.
      prepare: async () => (await openFolder()).close(),
      invitation: (target) => `pindown send ${target} PATH...`,
      handle(connection) {
        const heading = `Received from ${peerOf(connection)} over ${describeTransport(connection)}`;
        return reportTransfer(connection, { ...options, heading }, (report) =>
          receiveFiles(connection, { policy, open, report, signal }),
        );
      },
    });
  },
};
