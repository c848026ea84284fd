// Where pindown means to differ from rsync. Each key is how an item of that list in docs/sync.md begins.
//
// Each has the allowances that it needs. One adjusts the two outcomes of a case that it applies to, and then returns
// true. `rsync(changes)` runs the case again with some of it changed. An item with none cannot show in these cases.
import { printablePath } from '../../dist/cli/terminal/printable.js';

const isDeletion = (flag) => flag.startsWith('--delete');
const isFolder = (treeLine) => /" 4\d{4} /.test(treeLine);
const pathInTree = (line) => printablePath(Buffer.from(JSON.parse(/^"(?:\\.|[^"])*"/.exec(line)), 'latin1'));
const pathInChange = (line) => line.slice(12).replace(/\/$| [-=]> .*/, '');
const isAtOrBelow = (path, folder) => `${path}/`.startsWith(`${folder}/`);
const namesTwice = ({ sources, flags, lists }) =>
  sources.length > 1 || sources[0].includes('*') || 'files-from' in lists || flags.includes('-R');

function ignore({ ours, theirs }, part, test) {
  for (const side of [ours, theirs]) side[part] = side[part].filter((line) => !test(line));
  return true;
}

/** Leaves out all that is at or below these paths of the transfer. */
function ignorePaths(outcomes, paths) {
  const top = outcomes.drawn.destination.replace(/\/$/, '');
  ignore(outcomes, 'tree', (line) => paths.some((path) => isAtOrBelow(pathInTree(line), `${top}/${path}`)));
  ignore(outcomes, 'changes', (line) => paths.some((path) => isAtOrBelow(pathInChange(line), path)));
  return paths.length > 0 && ignore(outcomes, 'statistics', (line) => /created|deleted/.test(line));
}

export const DIFFERENCES = {
  'A changed file is sent whole': [],
  'Times are compared': [],
  'Files lose setuid': [],

  '`--files-from` always fills a folder': [
    async ({ drawn: { lists, destination }, theirs, rsync }) =>
      'files-from' in lists &&
      !destination.endsWith('/') &&
      Object.assign(theirs, await rsync({ destination: `${destination}/` })),
  ],

  'Nothing is deleted': [
    async ({ drawn: { flags }, theirs, rsync }) =>
      flags.some(isDeletion) &&
      /link_stat|change_dir|no referent|readlink_stat/.test(theirs.stderr) &&
      Object.assign(theirs, await rsync({ flags: flags.filter((flag) => !isDeletion(flag)) })),
    function ofFolderThatCannotMakeWay(outcomes) {
      const refusals = outcomes.theirs.stderr.matchAll(/could not make way for new [\w ]+: (.*)/g);
      return ignorePaths(
        outcomes,
        [...refusals].map(([, path]) => path),
      );
    },
  ],

  '`--remove-source-files` compares': [
    (outcomes) => {
      const { drawn, ours, theirs } = outcomes;
      const copied = ({ changes }) => changes.filter((line) => /^[<>]f\.\./.test(line)).map(pathInChange);
      const paths = copied(ours).filter((path) => !copied(theirs).includes(path));
      if (!drawn.flags.includes('--remove-source-files') || !ignorePaths(outcomes, paths)) return false;
      // The copy moves its folder's time.
      for (const side of [ours, theirs])
        side.tree = side.tree.map((line) => (isFolder(line) ? line.replace(/ \S+$/, '') : line));
      return ignore(outcomes, 'statistics', (line) => /transferred|Literal/.test(line));
    },
  ],

  'Two sources with one name': [
    ({ ours }) => {
      const faults = ours.stderr.match(/(?:kept|skipped|failed|vanished) ".*/g) ?? [];
      return (
        ours.status === 3 &&
        faults.every((fault) => fault.includes('same name')) &&
        Object.assign(ours, { status: 0 })
      );
    },
  ],

  '`-n` fails': [
    async ({ drawn: { flags }, ours, theirs, rsync }) => {
      if (!flags.includes('-n') || ours.status === 0 || theirs.status !== 0) return false;
      const { status } = await rsync({ flags: flags.filter((flag) => flag !== '-n') });
      return (
        status !== 0 && Object.assign(theirs, { status, changes: ours.changes, statistics: ours.statistics })
      );
    },
  ],

  'With `-H`': [
    (outcomes) => {
      const { drawn, ours, theirs } = outcomes;
      const links = [...ours.changes, ...theirs.changes].filter((line) => line.startsWith('h'));
      const paths = new Set(links.flatMap((line) => line.slice(12).split(' => ')));
      if (!drawn.flags.includes('-H') || paths.size === 0) return false;
      // Owners that are not copied come from the folder, or the old file, of whichever name is the original.
      const copiesOwners =
        drawn.flags.includes('-a') && !drawn.flags.some((flag) => /^--no-[og]$/.test(flag));
      const isLinked = (line) => [...paths].some((path) => pathInTree(line).endsWith(`/${path}`));
      for (const side of copiesOwners ? [] : [ours, theirs])
        side.tree = side.tree.map((line) => (isLinked(line) ? line.replace(/ \d+:\d+ /, ' ') : line));
      ignore(outcomes, 'statistics', (line) => line.includes('transferred'));
      return ignore(outcomes, 'changes', (line) => paths.has(pathInChange(line)));
    },
  ],

  "A few of rsync's slips": [
    function countsEachMention(outcomes) {
      const { drawn } = outcomes;
      const applies = namesTwice(drawn) || drawn.flags.includes('-m');
      return (
        applies && ignore(outcomes, 'statistics', (line) => /^(?:Number of files|Total file)/.test(line))
      );
    },
    function takesTheFolderOfMkpathAsOld(outcomes) {
      if (!outcomes.drawn.flags.includes('--mkpath') || !outcomes.ours.changes.includes('cd+++++++++ ./'))
        return false;
      ignore(outcomes, 'statistics', (line) => line.includes('created'));
      const { flags, destination } = outcomes.drawn;
      if (flags.includes('--no-perms'))
        ignore(outcomes, 'tree', (line) => pathInTree(line) === destination.replace(/\/$/, ''));
      return ignore(outcomes, 'changes', (line) => line.endsWith(' ./'));
    },
    function keepsAnEmptyFolderThatIsNamedTwice(outcomes) {
      const { drawn, ours, theirs } = outcomes;
      if (!drawn.flags.includes('-m') || !namesTwice(drawn)) return false;
      const written = theirs.tree.filter((line) => !theirs.before.includes(line));
      const filled = [...ours.tree, ...written].filter((line) => !isFolder(line)).map(pathInTree);
      const top = drawn.destination.replace(/\/$/, '');
      const folders = [...ours.changes, ...theirs.changes]
        .filter((line) => line.endsWith('/'))
        .map(pathInChange);
      return ignorePaths(
        outcomes,
        folders.filter((path) => !filled.some((file) => isAtOrBelow(file, `${top}/${path}`))),
      );
    },
    function entersAFileThatItWasToIgnore(outcomes) {
      const { drawn, ours, theirs } = outcomes;
      const top = drawn.destination.replace(/\/$/, '');
      const others = ours.before.filter((line) => !isFolder(line)).map(pathInTree);
      const entered = others.filter((path) => theirs.stderr.includes(`/theirs/${path}/`));
      if (!drawn.flags.includes('--ignore-existing') || entered.length === 0) return false;
      theirs.status = ours.status;
      ignore(outcomes, 'statistics', (line) => line.includes('transferred'));
      return ignorePaths(
        outcomes,
        entered.map((path) => path.slice(top.length + 1)),
      );
    },
    async function refusesItsOwnListing({ drawn, theirs, rsync }) {
      return (
        /rejecting \w+ file-list name/.test(theirs.stderr) &&
        Object.assign(theirs, await rsync({ flags: [...drawn.flags, '--trust-sender'] }))
      );
    },
    function listsTheTimeThatItsOwnDeletionMoved({ drawn, ours, theirs }) {
      if (!drawn.flags.includes('--delete-before')) return false;
      const timeless = (line) => line.replace(/^\.d\.\.t/, '.d...');
      for (const side of [ours, theirs])
        side.changes = side.changes.map(timeless).filter((line) => !line.startsWith('.d.........'));
      return true;
    },
    function listsAChangeUnderOneNameOfAFile(outcomes) {
      const twins = outcomes.ours.before.filter((line) => line.startsWith('"to/') && line.includes(' = '));
      const paths = twins.flatMap((line) => [
        pathInTree(line),
        pathInTree(JSON.stringify(line.split(' = ')[1])),
      ]);
      const top = outcomes.drawn.destination.replace(/\/$/, '');
      return ignore(
        outcomes,
        'changes',
        (line) => line.startsWith('.f') && paths.includes(`${top}/${pathInChange(line)}`),
      );
    },
    function mayMakeTheDestinationForNothing(outcomes) {
      const { drawn, ours, theirs } = outcomes;
      if (ours.changes.length + theirs.changes.length > 0) return false;
      if (/must be a directory|mkdir|change_dir#/.test(theirs.stderr) || /Cannot copy to/.test(ours.stderr))
        theirs.status = ours.status;
      ignore(outcomes, 'statistics', () => true);
      return ignore(
        outcomes,
        'tree',
        (line) => isFolder(line) && isAtOrBelow(drawn.destination, pathInTree(line)),
      );
    },
  ],
};
