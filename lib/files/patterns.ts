// The patterns of rsync's --exclude, and the shell's wildcards. All text here is Latin-1: a byte a character.

const WILDCARD = /[*?[]/;
const TOKEN = /\\[^]|\*+|\?|\[[!^]?\]?(?:\[:\w+:\]|\\[^]|(?!\[:\w+:\])[^\]\\])*\]|[^]/g;
const CLASS_MEMBER = /\[:(\w+):\]|\\?([^])(?:-\\?([^]))?/g;
const NAMED_CLASSES: Partial<Record<string, string>> = {
  alnum: '0-9A-Za-z',
  alpha: 'A-Za-z',
  blank: ' \\t',
  cntrl: '\\0-\\x1f\\x7f',
  digit: '0-9',
  graph: '!-~',
  lower: 'a-z',
  print: ' -~',
  punct: '!-/:-@\\[-`{-~',
  space: ' \\t-\\r',
  upper: 'A-Z',
  xdigit: '0-9A-Fa-f',
};
const NOT_SLASH = /[^/]/;
const NOTHING = /(?!)/;

/** Part of a pattern: text that stands for itself, a test of one character, or a star. */
type Step = string | RegExp | { crossesSlashes: boolean };

const escaped = (character: string) => `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`;

function compileClass(token: string): RegExp {
  const isNegated = /^\[[!^]/.test(token);
  const members = token
    .slice(isNegated ? 2 : 1, -1)
    .replace(CLASS_MEMBER, (_, name?: string, first: string = '', last?: string) => {
      if (name !== undefined) return NAMED_CLASSES[name] ?? '';
      return last === undefined || last < first ? escaped(first) : `${escaped(first)}-${escaped(last)}`;
    });
  return new RegExp(`(?!/)[${isNegated ? '^' : ''}${members}]`);
}

function stepOf(token: string): Step {
  if (token.startsWith('*')) return { crossesSlashes: token.length > 1 };
  if (token === '?') return NOT_SLASH;
  // A bracket that is never closed matches nothing, and nor does a backslash with nothing to escape.
  if (token === '[' || token === '\\') return NOTHING;
  return token.startsWith('[') ? compileClass(token) : token.slice(-1);
}

/** A backslash escapes only where there is a wildcard. */
function stepsOf(pattern: string): Step[] {
  if (!hasWildcard(pattern)) return [pattern];
  const steps: Step[] = [];
  for (const [token] of pattern.matchAll(TOKEN)) {
    const [last, step] = [steps.at(-1), stepOf(token)];
    if (typeof last === 'string' && typeof step === 'string') steps[steps.length - 1] = last + step;
    else steps.push(step);
  }
  return steps;
}

/** Where in `text` a step can end, if it begins at one of `starts`. Both lists ascend. */
function advance(step: Step, text: string, starts: readonly number[]): number[] {
  const ends: number[] = [];
  for (const start of starts) {
    if (typeof step === 'string') {
      if (text.startsWith(step, start)) ends.push(start + step.length);
    } else if (step instanceof RegExp) {
      if (step.test(text.charAt(start))) ends.push(start + 1);
    } else if (start > (ends.at(-1) ?? -1)) {
      const slash = step.crossesSlashes ? -1 : text.indexOf('/', start);
      for (let end = start; end <= (slash < 0 ? text.length : slash); end++) ends.push(end);
    }
  }
  return ends;
}

/**
 * Follows every way of matching at once, so the time is at most the pattern's length times the text's. A regular
 * expression would try them one by one. A pattern that is not anchored may also begin after any slash.
 */
function compileMatcher(pattern: string, isAnchored: boolean): (text: string) => boolean {
  const steps = stepsOf(pattern);
  const last = steps.at(-1);
  const ending = typeof last === 'string' ? last : '';
  const literals = steps.filter((step) => typeof step === 'string');
  return (text) => {
    if (!text.endsWith(ending) || !literals.every((literal) => text.includes(literal))) return false;
    let places = [0];
    for (let at = 0; !isAnchored && (at = text.indexOf('/', at) + 1) > 0;) places.push(at);
    for (const step of steps) if (places.length > 0) places = advance(step, text, places);
    return places.at(-1) === text.length;
  };
}

/** Whether a shell would expand this. */
export function hasWildcard(pattern: string): boolean {
  return WILDCARD.test(pattern);
}

/** Whether a shell would expand `pattern`, one component of a path, to a name. */
export function compileWildcard(pattern: string): (name: string) => boolean {
  const matches = compileMatcher(pattern, true);
  return (name) => (pattern.startsWith('.') || !name.startsWith('.')) && matches(name);
}

/** Whether to leave out an entry, given its path from the top of the transfer. */
export type Exclusion = (path: string, isFolder: boolean) => boolean;

interface Rule {
  rank: number;
  excludes: boolean;
  /** Set where it can match only entries of this name. */
  name: string | undefined;
  matches: Exclusion;
}

const lastComponent = (path: string) => path.slice(path.lastIndexOf('/') + 1);

function compileRule(rule: string, rank: number): Rule {
  const pattern = rule.replace(/^[-+] /, '');
  const foldersOnly = pattern.length > 1 && pattern.endsWith('/');
  const body = pattern.slice(0, foldersOnly ? -1 : undefined);
  const isAnchored = body.startsWith('/');
  const matches = compileMatcher(body.slice(+isAnchored), isAnchored);
  // "**/name" also matches a name at the top, and "folder/***" also matches the folder itself.
  const before = body.startsWith('**') ? '/' : '';
  const afterFolder = body.endsWith('***') ? '/' : '';
  return {
    rank,
    excludes: !rule.startsWith('+ '),
    name: hasWildcard(body) ? undefined : lastComponent(body),
    matches: (path, isFolder) =>
      isFolder ? matches(before + path + afterFolder) : !foldersOnly && matches(before + path),
  };
}

/** The first rule that matches decides. One that begins with "+ " includes, and "!" forgets those before it. */
export function compileExclusion(rules: readonly string[]): Exclusion {
  // A long list is mostly plain paths, which are looked up by their last name.
  const byName = new Map<string | undefined, Rule[]>();
  for (const rule of rules.slice(rules.lastIndexOf('!') + 1).map(compileRule)) {
    if (!byName.get(rule.name)?.push(rule)) byName.set(rule.name, [rule]);
  }
  if (byName.size === 0) return () => false;
  return (path, isFolder) => {
    const firstOf = (name?: string) => byName.get(name)?.find(({ matches }) => matches(path, isFolder));
    const [plain, wild] = [firstOf(lastComponent(path)), firstOf()];
    return (plain && wild && wild.rank < plain.rank ? wild : (plain ?? wild))?.excludes ?? false;
  };
}
