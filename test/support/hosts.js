// Pretend hosts for `pindown sync`. Each is a folder, in which a remote shell runs the far end.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { quoteForShell } from '../../dist/cli/terminal/format.js';
import { assertSameTree, pindownCommand, workspace } from './cli.js';
import { startSync } from './sync.js';

const quoted = (words) => words.map(quoteForShell).join(' ');
const pathOf = (relative) => fileURLToPath(new URL(relative, import.meta.url));

/** The command of a far end that suffers `fault`: see the fixture. It is not bundled, so that the fixture can reach in. */
export const withFault = (fault) => [
  ...['env', `RELAY_FAULT=${fault}`, process.execPath],
  ...['--import', pathOf('fixtures/relay-faults.js'), pathOf('../../dist/cli/main.js')],
];

/** Makes the hosts `names` below `root`. `flags` lead to them, and any other name is unreachable. */
export function makeHosts(root, names, commandOf = () => pindownCommand) {
  const homeOf = (name) => join(root, 'hosts', name);
  const script = join(root, 'remote-shell');
  const text = `#!/bin/sh
if [ "$1" = -l ]; then export LOGIN_NAME="$2"; shift 2; fi
cd ${quoteForShell(homeOf(''))}/"$1" 2>/dev/null || { echo "no route to $1" >&2; exit 255; }
shift; exec sh -c "exec $*"\n`;
  fs.writeFileSync(script, text, { mode: 0o755 });
  /** Has `name` run pindown by these words. */
  const setCommand = (name, words) =>
    fs.writeFileSync(join(homeOf(name), 'pindown'), `#!/bin/sh\nexec ${quoted(words)} "$@"\n`, {
      mode: 0o755,
    });
  for (const name of names) {
    fs.mkdirSync(homeOf(name), { recursive: true });
    setCommand(name, commandOf(name));
  }
  const flags = ['-e', script, '--remote-command', './pindown', '--host', '127.0.0.1'];
  return { names, flags, homeOf, setCommand, copyOn: (name) => join(homeOf(name), 'copy') };
}

/** The names n1, n2 and so on. */
export const hostNames = (count) => Array.from({ length: count }, (_, index) => `n${index + 1}`);

/** A source and `count` hosts, with ways to copy it to them and to check that. All its processes have the `mark`. */
export function hostsWorkspace(t, count, { commandOf, flags = ['--transport', 'tcp'], env } = {}) {
  const { root, source } = workspace(t);
  const hosts = makeHosts(root, hostNames(count), commandOf);
  const mark = randomUUID();
  const argumentsFor = (extra = [], list = `n[1-${count}]`) => [
    ...hosts.flags,
    ...flags,
    ...extra,
    `${source}/`,
    `${list}:copy`,
  ];
  const options = { env: { ...env, PINDOWN_TEST_MARK: mark } };
  const begin = (extra, list) => startSync(t, argumentsFor(extra, list), options);
  return {
    ...{ ...hosts, root, source, mark, argumentsFor, options, begin },
    copy: (extra, list) => begin(extra, list).exited,
    assertCopied: (names = hosts.names) =>
      names.forEach((name) => assertSameTree(source, hosts.copyOn(name))),
  };
}
