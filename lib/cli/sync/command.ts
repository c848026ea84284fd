import { type Command, UsageError, contextOptions, parsePort } from '../command-line.js';
import { note } from '../terminal/output.js';
import { parseRoute } from './locations.js';
import { RemoteShell, splitCommand } from './remote-shell.js';

/** `pindown sync`. */
export const sync: Command = {
  name: 'sync',
  operands: 'SOURCE... DESTINATION',
  summary: 'copy what differs, as rsync does, through ssh and RDMA',
  details: `Copies as "rsync -rlpt" does. Either side may be [USER@]HOST:PATH, or "-" for a
pipe. "folder/" means what is in the folder. ssh starts pindown at the far end,
and the data goes over RDMA, encrypted. Files of equal size and time are
skipped, and an interrupted file is continued.`,
  options: [
    ...(['dry-run', 'checksum', 'copy-links', 'exclude', 'delete', 'verbose', 'quiet'] as const),
    ...(['rsh', 'remote-command', 'no-encrypt', 'host', 'port', 'archive', 'far-end'] as const),
    ...(['recursive', 'links', 'perms', 'times', 'sparse', 'partial', 'progress'] as const),
  ],
  optionHelp: {
    host: 'the far end listens on this address (default: all)',
    port: 'the far end listens on this port (default: any)',
  },

  async run(options, operands, signal) {
    if (options['far-end']) return (await import('./far-end.js')).runFarEnd(signal);
    const route = parseRoute(operands);
    if (route.toStandardOutput && options.delete)
      throw new UsageError('--delete needs a folder as the destination.');
    // Wrong usage is found here, and not by the far end.
    contextOptions(options);
    parsePort(options.port, 0);
    if (options.archive && !options.quiet) {
      note('pindown: -a means -rlpt here. Owners, groups, devices and special files are not copied.');
    }
    const { rsh = 'ssh', 'remote-command': remoteCommand = 'pindown' } = options;
    const shell = route.remote && new RemoteShell(splitCommand(rsh), route.remote, remoteCommand);
    try {
      // The library is loaded while ssh logs in.
      return await (await import('./copy.js')).copyAlong(route, shell, options, signal);
    } finally {
      await shell?.close();
    }
  },
};
