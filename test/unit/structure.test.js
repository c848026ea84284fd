// The shape of lib/, as docs/architecture.md describes it.
import assert from 'node:assert/strict';
import { readFileSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { mayImport } from '../../scripts/import-direction.js';

const sources = new Map(
  readdirSync('lib', { recursive: true })
    .filter((path) => path.endsWith('.ts'))
    .map((path) => [path, readFileSync(join('lib', path), 'utf8')]),
);

const importsOf = (path) =>
  Array.from(sources.get(path).matchAll(/(?:from |import[ (])'(\.[^']+)\.js'/g), ([, name]) =>
    join(dirname(path), `${name}.ts`),
  );

test("the architecture page's table is the import rule", () => {
  const rows = readFileSync('docs/architecture.md', 'utf8').matchAll(/^\| `([a-z]+)` +\|[^|]+\|([^|]+)\|$/gm);
  const table = Array.from(rows, ([, part, imports]) => [part, imports.match(/(?<=`)[a-z]+(?=`)/g) ?? []]);
  assert.deepEqual(Object.fromEntries(table), mayImport);
});

test('there is no import cycle, type imports included', () => {
  const acyclic = new Set();
  function visit(path, trail) {
    assert.ok(!trail.includes(path), [...trail.slice(trail.indexOf(path)), path].join(' → '));
    if (!acyclic.has(path)) for (const next of importsOf(path)) visit(next, [...trail, path]);
    acyclic.add(path);
  }
  for (const path of sources.keys()) visit(path, []);
  assert.ok(importsOf('context.ts').length > 5);
});

const exported = [...sources].flatMap(([path, text]) =>
  Array.from(
    text.matchAll(/(\*\/\n)?^export (?:abstract |async )?(?:class|interface|type|const|function\*?) (\w+)/gm),
    ([, comment, name]) => ({ path, name, comment }),
  ),
);

test('no exported name has two meanings', () => {
  const homes = new Map();
  for (const { path, name } of exported) homes.set(name, new Set(homes.get(name)).add(path));
  assert.deepEqual(
    [...homes].filter(([, paths]) => paths.size > 1),
    [],
  );
});

test('whatever the package exports has a doc comment', () => {
  const names = new Set(['index.ts', 'verbs/index.ts'].flatMap((path) => sources.get(path).match(/\w+/g)));
  const published = exported.filter(({ name }) => names.has(name));
  assert.ok(published.length > 25);
  assert.deepEqual(
    published.filter(({ comment }) => comment === undefined),
    [],
  );
});
