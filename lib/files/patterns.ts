// The patterns of rsync's --exclude, and the shell's wildcards. All text here is Latin-1: a byte a character.

const WILDCARD = /[*?[]/;
const TOKEN = /\\[^]|\*+|\?|\[[!^]?\]?(?:\[:\w+:\]|\\[^]|[^\]])*\]|[^]/g;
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

const literal = (text: string) =>
  text.replace(/\W/g, (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`);

function translateClass(token: string): string {
  const isNegated = /^\[[!^]/.test(token);
  const members = token
    .slice(isNegated ? 2 : 1, -1)
    .replace(CLASS_MEMBER, (_, name?: string, first: string = '', last?: string) => {
      if (name !== undefined) return NAMED_CLASSES[name] ?? '';
      return last === undefined || last < first ? literal(first) : `${literal(first)}-${literal(last)}`;
    });
  return `(?!/)[${isNegated ? '^' : ''}${members}]`;
}

/** A pattern as the source of a regular expression. A backslash escapes only where there is a wildcard. */
function translate(pattern: string): string {
  if (!hasWildcard(pattern)) return literal(pattern);
  return pattern.replace(TOKEN, (token) => {
    if (token.startsWith('*')) return token.length > 1 ? '[^]*' : '[^/]*';
    if (token === '?') return '[^/]';
    // A bracket that is never closed matches nothing, and nor does a backslash with nothing to escape.
    if (token === '[' || token === '\\') return '[]';
    if (token.startsWith('[')) return translateClass(token);
    return literal(token.slice(-1));
  });
}

/** Whether a shell would expand this. */
export function hasWildcard(pattern: string): boolean {
  return WILDCARD.test(pattern);
}

/** Whether a shell would expand `pattern`, one component of a path, to `name`. */
export function matchesWildcard(pattern: string, name: string): boolean {
  if (name.startsWith('.') && !pattern.startsWith('.')) return false;
  return new RegExp(`^${translate(pattern)}$`).test(name);
}

/** Whether to leave out an entry, given its path from the top of the transfer. */
export type Exclusion = (path: string, isFolder: boolean) => boolean;

function compileRule(rule: string): { excludes: boolean; matches: Exclusion } {
  const pattern = rule.replace(/^[-+] /, '');
  const foldersOnly = pattern.length > 1 && pattern.endsWith('/');
  const body = pattern.slice(0, foldersOnly ? -1 : undefined);
  const isAnchored = body.startsWith('/');
  const expression = new RegExp(`${isAnchored ? '^' : '(?:^|/)'}${translate(body.slice(+isAnchored))}$`);
  // "**/name" also matches a name at the top, and "folder/***" also matches the folder itself.
  const before = body.startsWith('**') ? '/' : '';
  const afterFolder = body.endsWith('***') ? '/' : '';
  return {
    excludes: !rule.startsWith('+ '),
    matches: (path, isFolder) =>
      (isFolder || !foldersOnly) && expression.test(before + path + (isFolder ? afterFolder : '')),
  };
}

/** The first rule that matches decides. One that begins with "+ " includes, and "!" forgets those before it. */
export function compileExclusion(rules: readonly string[]): Exclusion {
  const compiled = rules
    .slice(rules.lastIndexOf('!') + 1)
    .filter((rule) => rule !== '')
    .map(compileRule);
  if (compiled.length === 0) return () => false;
  return (path, isFolder) => compiled.find(({ matches }) => matches(path, isFolder))?.excludes ?? false;
}
