// The shape of lib/, as docs/internals/architecture.md describes it.
import assert from 'node:assert/strict';
import { readFileSync, readdirSync } from 'node:fs';
import { extname, join, parse } from 'node:path';
import { test } from 'node:test';
import { mayImport } from '../../.dependency-cruiser.js';

const sources = new Map(
  readdirSync('lib', { recursive: true })
    .filter((path) => path.endsWith('.ts'))
    .map((path) => [path, readFileSync(join('lib', path), 'utf8')]),
);

test("the architecture page's table is the import rule", () => {
  const rows = readFileSync('docs/internals/architecture.md', 'utf8').matchAll(
    /^\| `([a-z]+)` +\|[^|]+\|([^|]+)\|$/gm,
  );
  const table = Array.from(rows, ([, part, imports]) => [part, imports.match(/(?<=`)[a-z]+(?=`)/g) ?? []]);
  assert.deepEqual(Object.fromEntries(table), mayImport);
});

test('no folder has more than 20 files directly in it', () => {
  const modules = new Map();
  for (const top of ['lib', 'native']) {
    for (const path of readdirSync(top, { recursive: true }).filter((name) => extname(name) !== '')) {
      const { dir, name } = parse(join(top, path));
      modules.set(dir, new Set(modules.get(dir)).add(name));
    }
  }
  assert.ok(modules.size > 20);
  assert.deepEqual(
    [...modules].filter(([, names]) => names.size > 20),
    [],
  );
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
