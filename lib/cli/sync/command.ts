import type { CopyOptions } from '../../files/options.js';
import { type Command, type GivenOption, UsageError, contextOptions, parsePort } from '../command-line.js';
import { ALTERNATIVES, RSYNC_FLAGS, readFlags } from './flags.js';
import { type Route, parseRoute } from './locations.js';
import { RemoteShell, shellSettings } from './remote-shell.js';

/** Refuses flags that make no sense for these operands, and adjusts the rest. */
function fitToRoute(copy: CopyOptions, route: Route, flags: GivenOption[]): void {
  const readers = flags.filter(({ name, value }) => /-from$|^hosts-file$/.test(name) && value === '-');
  if (readers.length + Number(route.fromStandardInput) > 1)
    throw new UsageError('Standard input can be read only once. Put the list in a file.');
  if (copy.fileList !== undefined && (route.sources.length > 1 || route.fromStandardInput))
    throw new UsageError('--files-from needs one source: the folder that the listed paths are in.');
  if (route.fromStandardInput) Object.assign(copy, { rules: [], removeSources: false });
  if (!route.toStandardOutput) return;
  if (copy.deletes) throw new UsageError('--delete needs a folder as the destination.');
  if (copy.removeSources)
    throw new UsageError('--remove-source-files cannot tell that a pipe has kept the data.');
  // A link cannot go down a pipe, so what it leads to does, as with cat.
  copy.copyLinks = true;
  copy.owner = copy.group = false;
}

/** `pindown sync`. */
export const sync: Command = {
  name: 'sync',
  operands: 'SOURCE... DESTINATION',
  summary: 'copy what differs, as rsync does, through ssh and RDMA',
  details: `Copies as "rsync -rlpt" does. Either side may be [USER@]HOST:PATH, or "-" for a
pipe. "folder/" means what is in the folder. ssh starts pindown at the far end,
and the data goes over RDMA, encrypted. Files of equal size and time are
skipped, and an interrupted file is continued.

The destination may be on a list of hosts, such as 'a,b,node[01-64]:PATH'. They
pass the data on to one another, so this takes about as long as one copy.

The flags that rsync has too mean the same here. --no-FLAG undoes one, as in
--no-perms or --no-t. -z, -W, -S, -P and --partial are accepted, and do nothing.`,
  options: [
    'quiet',
    'rsh',
    'remote-command',
    'hosts-file',
    'timeout',
    'no-encrypt',
    'host',
    'port',
    'far-end',
  ],
  flags: RSYNC_FLAGS,
  alternatives: ALTERNATIVES,
  optionHelp: {
    host: 'the far end listens on this address (default: all)',
    port: 'the far end listens on this port (default: any)',
  },

  async run(options, operands, signal, flags) {
    if (options['far-end']) return (await import('./far-end.js')).runFarEnd(signal);
    const route = await parseRoute(operands, options['hosts-file']);
    const settings = readFlags(flags);
    fitToRoute(settings.copy, route, [...flags, { name: 'hosts-file', value: options['hosts-file'] ?? '' }]);
    settings.display.isPush = route.hosts !== undefined || route.remote?.role === 'receiver';
    if (options.quiet) settings.copy.listsChanges = settings.display.stats = false;
    // Wrong usage is found here, and not by the far end.
    contextOptions(options);
    parsePort(options.port, 0);
    const shells = shellSettings(options, route.hosts !== undefined);
    if (route.hosts)
      return (await import('./fan-out.js')).copyToHosts(
        route,
        route.hosts,
        shells,
        options,
        settings,
        signal,
      );
    const shell = route.remote && new RemoteShell(shells, route.remote);
    try {
      // The library is loaded while ssh logs in.
      return await (await import('./copy.js')).copyAlong(route, shell, options, settings, signal);
    } finally {
      await shell?.close();
    }
  },
};
