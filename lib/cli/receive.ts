import { setMaxListeners } from 'node:events';
import { Folder } from '../files/folder.js';
import { receiveFiles } from '../files/receiver.js';
import { type Command, UsageError } from './command-line.js';
import { serve } from './endpoint.js';
import { givenSecret, makeSecret } from './secret.js';
import { reportTransfer } from './transfer.js';

const SENDERS_AT_ONCE = 16;

export const receive: Command = {
  name: 'receive',
  operands: 'DIR',
  summary: 'take files from senders into DIR',
  details: `Takes files from "pindown send" into DIR, which is made if it is missing. A file
gets its name only when it is whole, verified and synced. Without a secret in
PINDOWN_SECRET or a file, it makes one and prints it.`,
  options: ['host', 'port', 'once', 'overwrite', 'secret-file'],

  async run(options, [directory, ...extra], signal) {
    if (!directory || extra.length > 0) throw new UsageError('"pindown receive" needs exactly one folder.');
    const overwrite = options.overwrite ?? false;
    const secret = (await givenSecret(options)) ?? makeSecret();
    const shownSecret = typeof secret === 'string' ? secret : '...';
    setMaxListeners(SENDERS_AT_ONCE + 1, signal);
    return serve(options, signal, {
      secret,
      peersAtOnce: SENDERS_AT_ONCE,
      // Find out now, and not when the first sender comes, if the folder is unusable.
      prepare: async () => (await Folder.openRoot(directory, overwrite)).close(),
      invitation: (target) => `PINDOWN_SECRET=${shownSecret} pindown send ${target} PATH...`,
      handle: (connection) =>
        reportTransfer('Received from', connection, options, (report) =>
          receiveFiles(connection, directory, { overwrite, report, signal }),
        ),
    });
  },
};
