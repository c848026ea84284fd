// Random trees and command lines. Text is in Latin-1, a byte a character.
import fs from 'node:fs';
import { seeded } from '../simulation/random.js';
import { pattern } from '../support/pattern.js';

/** Few enough that the trees share many. */
const PLAIN_NAMES = ['a', 'b', 'c.txt', '.hidden', 'a.b'];
const AWKWARD_NAMES = [
  'with space',
  'new\nline',
  '-rf',
  '*',
  '[a]',
  'back\\slash',
  "it's $HOME",
  'x:y',
  '\xff\xe9',
];
const PATTERNS = 'a b/ /a /one/b *.txt .* a/b a/* **/b a/** b/*** [ab] ? */ * one/a/'.split(' ');
const MODE_CHANGES = ['go-w', 'D750,F640', 'Dg+s,ug+w,Fo-r,+X', 'a=rX,u+w', 'g=u'];
const DELETIONS = [
  '--delete',
  '--delete',
  '--delete-before',
  '--delete-during',
  '--delete-after',
  '--delete-excluded',
];
/** Two are a second apart, for --modify-window. */
const TIMES = [1e9, 1e9, 1e9 + 1, 1.5e9 + 0.25];
const IDS = process.getuid() === 0 ? [0, 0, 1, 54321] : [-1];
/** Each flag, and how likely it is. */
const FLAGS = {
  ...{ '-a': 0.35, '-c': 0.12, '-L': 0.1, '-n': 0.1, '-u': 0.12, '-H': 0.2, '-R': 0.2, '-m': 0.15 },
  ...{ '-o': 0.04, '-g': 0.04, '-x': 0.04, '-zW': 0.04, '--numeric-ids': 0.03, '--mkpath': 0.12 },
  ...{ '--no-perms': 0.08, '--no-times': 0.06, '--no-o': 0.03, '--no-g': 0.03, '--no-links': 0.03 },
  ...{ '--existing': 0.06, '--ignore-existing': 0.06, '--size-only': 0.08, '--modify-window=1': 0.08 },
  ...{ '--max-size=4k': 0.06, '--min-size=1': 0.06, '--remove-source-files': 0.08, '--stats': 0.3 },
};

function drawTrees({ below, chance, pick }) {
  const owners = () => ({ user: pick(IDS), group: pick(IDS) });
  const fileFacts = () => ({
    ...{ size: chance(0.03) ? 300_000 : pick([0, 1, 1, 1, 5000]), round: 1 + below(2) },
    ...{ mode: pick([0o644, 0o644, 0o600, 0o755, 0o444]), time: pick(TIMES), ...owners() },
  });
  const folderFacts = () => ({
    mode: pick([0o755, 0o755, 0o700, 0o555, 0o2775]),
    time: pick([1.1e9, 1.2e9 + 0.5]),
    ...owners(),
  });
  /** A file that is drawn twice is planted as hard links. */
  const twins = [fileFacts(), fileFacts()];
  const entry = (depth) => {
    if (depth > 0 && chance(0.4)) return folder(depth - 1);
    if (chance(0.15))
      return { target: pick(['c.txt', 'b', '../outside', 'nowhere']), time: pick(TIMES), ...owners() };
    return chance(0.2) ? pick(twins) : fileFacts();
  };
  const entries = (count, depth) =>
    Array.from({ length: count }, () => [pick(chance(0.85) ? PLAIN_NAMES : AWKWARD_NAMES), entry(depth)]);
  const folder = (depth, least = 0) => ({
    ...folderFacts(),
    entries: new Map(entries(least + below(5), depth)),
  });
  /** An older copy: most of it is the same, and the rest differs in one way. */
  const age = (node) => {
    const [key, value] = pick(Object.entries(node.entries ? folderFacts() : fileFacts()));
    const facts = chance(0.4) ? { ...node, [key]: value } : node;
    if (!node.entries) return facts;
    const kept = [...node.entries].filter(() => chance(0.8)).map(([name, child]) => [name, age(child)]);
    return { ...facts, entries: new Map([...kept, ...entries(below(2), 1)]) };
  };
  const [one, two] = [folder(2, 2), folder(1, 1)];
  const holding = () => ({
    ...folderFacts(),
    entries: new Map([['one', age(one)], ...entries(below(2), 1)]),
  });
  return { one, two, outside: fileFacts(), age, holding, folder };
}

function pathsIn(node, prefix) {
  return [...(node.entries ?? [])]
    .filter(([name]) => PLAIN_NAMES.includes(name))
    .flatMap(([name, child]) => [
      prefix + name,
      ...(child.entries ? [`${prefix}${name}/`] : []),
      ...pathsIn(child, `${prefix}${name}/`),
    ]);
}

/** What to plant, and the command to run there. */
export function drawCase(seed) {
  const random = seeded(seed);
  const { below, chance, pick } = random;
  const some = (most, draw) => Array.from({ length: 1 + below(most) }, draw);
  const { one, two, outside, age, holding, folder } = drawTrees(random);
  const route = pick(['local', 'push', 'pull']);
  const flags = Object.keys(FLAGS).filter((flag) => chance(FLAGS[flag]));
  // Together with a window, rsync's -u takes a file of the same time as newer, against its manual.
  if (flags.includes('-u') && flags.includes('--modify-window=1')) flags.push('--modify-window=0');
  const lists = {};
  const end = chance(0.2) ? '\0' : '\n';
  const list = (name, lines) => ((lists[name] = lines.join(end) + end), `--${name}=${name}`);
  if (chance(0.35)) flags.push(pick(DELETIONS));
  if (chance(0.1)) flags.push(`--chmod=${pick(MODE_CHANGES)}`);
  if (chance(0.35))
    flags.push(...some(3, () => `--${pick(['include', 'exclude', 'exclude'])}=${pick(PATTERNS)}`));
  if (chance(0.1))
    flags.push(
      list(
        pick(['include-from', 'exclude-from']),
        some(3, () => pick(['', '', '+ ', '- ']) + pick(PATTERNS)),
      ),
    );

  const inner = (prefix) =>
    chance(0.04) ? `${prefix}missing` : pick([...pathsIn(one, prefix), `${prefix}.`]);
  const source = () => {
    if (chance(0.3)) return inner(pick(['one/', 'one/', 'one/./', './one/']));
    return pick([
      'one',
      'one',
      'one/',
      'one/',
      'one/',
      'one/.',
      'two',
      'two/',
      ...(route === 'pull' ? ['one/[ab]*', '[ot][nw]*/'] : []),
    ]);
  };
  let sources = chance(0.75) ? [source()] : some(3, source);
  if (chance(0.12)) {
    sources = [pick(['one', 'one/'])];
    flags.push(
      list(
        'files-from',
        some(4, () => inner(pick(['', '', '', './', '/']))),
      ),
      ...pick([[], [], ['-r'], ['--no-R']]),
    );
  }
  // rsync's result is left to chance where it can remove a file that it has yet to reach by another path.
  const mayRepeat = sources.length > 1 || flags.includes('-L') || flags.includes('--no-R');
  if (mayRepeat && flags.includes('--remove-source-files'))
    flags.splice(flags.indexOf('--remove-source-files'), 1);
  if (end === '\0') flags.unshift('--from0');

  const landsInside = flags.includes('-R')
    ? !lists['files-from']
    : sources[0] === 'one' && !lists['files-from'];
  const to = chance(0.15) ? undefined : chance(0.2) ? folder(2) : landsInside ? holding() : age(one);
  const destination = chance(0.8) ? pick(['to', 'to/']) : pick(['to/a', 'to/b/', 'to/c.txt', 'to/new/deep/']);
  return { seed, route, flags, sources, destination, lists, trees: { one, two, outside, ...(to && { to }) } };
}

function plantNode(path, node, planted) {
  const bytes = Buffer.from(path, 'latin1');
  if (planted.has(node) && !node.entries && !node.target) return fs.linkSync(planted.get(node), bytes);
  planted.set(node, bytes);
  if (node.target) fs.symlinkSync(node.target, bytes);
  else if (node.entries) fs.mkdirSync(bytes);
  else fs.writeFileSync(bytes, pattern(node.size, node.round));
  for (const [name, child] of node.entries ?? []) plantNode(`${path}/${name}`, child, planted);
  fs.lchownSync(bytes, node.user, node.group);
  if (!node.target) fs.chmodSync(bytes, node.mode);
  fs.lutimesSync(bytes, node.time, node.time);
}

/** Makes the folder in which a case is run. */
export function plant(folder, { trees, lists }) {
  fs.mkdirSync(folder);
  for (const [name, node] of Object.entries(trees)) plantNode(`${folder}/${name}`, node, new Map());
  for (const [name, text] of Object.entries(lists)) fs.writeFileSync(`${folder}/${name}`, text);
}
