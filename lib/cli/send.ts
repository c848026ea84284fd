import { sendFiles } from '../files/sender.js';
import { resolveSources } from '../files/sources.js';
import { parseAddress } from './address.js';
import { type Command, DEFAULT_PORT, UsageError } from './command-line.js';
import { withContext } from './endpoint.js';
import { givenSecret } from './secret.js';
import { reportTransfer } from './transfer.js';

export const send: Command = {
  name: 'send',
  operands: 'HOST[:PORT] PATH...',
  summary: 'copy files and folders to a receiver',
  details: `Copies each PATH to "pindown receive" on HOST, where it lands under its last
component. HOST is a name, an IPv4 address, or an IPv6 address in brackets. The
default port is ${DEFAULT_PORT}. The receiver's secret must be in PINDOWN_SECRET or a file.`,
  options: ['secret-file'],

  async run(options, [target, ...paths], signal) {
    if (!target || paths.length === 0)
      throw new UsageError('"pindown send" needs a host and at least one path.');
    const address = parseAddress(target.toString());
    const secret = await givenSecret(options);
    if (!secret) {
      throw new UsageError(
        'There is no secret. Set PINDOWN_SECRET to the one that "pindown receive" uses or printed, or give --secret-file.',
      );
    }
    const sources = await resolveSources(paths);
    return withContext(options, async (context) => {
      const connection = await context.connect({ ...address, secret, signal });
      return reportTransfer('Sent to', connection, options, (report) =>
        sendFiles(connection, sources, { report, signal }),
      );
    });
  },
};
