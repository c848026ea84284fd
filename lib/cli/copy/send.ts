import { DEFAULT_OPTIONS } from '../../files/options.js';
import { sendFiles } from '../../files/send/sender.js';
import { sourcesToSend } from '../../files/send/sources.js';
import { DiskTree } from '../../files/send/walk.js';
import { describeTransport, parseAddress, peerOf } from '../address.js';
import { type Command, DEFAULT_PORT, UsageError } from '../command-line.js';
import { withCopyingContext } from '../endpoint.js';
import { givenSecret } from '../secret.js';
import { reportTransfer } from './transfer.js';

/** `pindown send`. */
export const send: Command = {
  name: 'send',
  operands: 'HOST[:PORT] PATH...',
  summary: 'copy files and folders to a receiver',
  details: `Copies each PATH to "pindown receive" on HOST, where it lands under its last
component. HOST is a name, an IPv4 address, or an IPv6 address in brackets. The
default port is ${DEFAULT_PORT}. Both ends need the same secret.`,
  options: ['copy-links', 'secret-file', 'no-encrypt'],
  optionHelp: { 'no-encrypt': 'do not encrypt, if the receiver is told so too' },

  async run(options, [target, ...paths], signal) {
    if (!target || paths.length === 0)
      throw new UsageError('"pindown send" needs a host and at least one path.');
    const address = parseAddress(target.toString());
    const secret = await givenSecret(options);
    const copyLinks = options['copy-links'] ?? false;
    const tree = new DiskTree(await sourcesToSend(paths, copyLinks), { ...DEFAULT_OPTIONS, copyLinks });
    return withCopyingContext(options, async (context) => {
      const connection = await context.connect({ ...address, secret, signal });
      const heading = `Sent to ${peerOf(connection)} over ${describeTransport(connection)}`;
      return reportTransfer(connection, { ...options, heading }, (report) =>
        sendFiles(connection, tree, { report, signal }),
      );
    });
  },
};
