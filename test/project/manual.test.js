import assert from 'node:assert/strict';
import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { exampleCases } from '../support/examples.js';

const read = (path) => readFileSync(path, 'utf8');

exampleCases('tcp');

test("the README's programs are the examples that are tested", () => {
  const programs = Array.from(read('README.md').matchAll(/^```js\n(.*?)^```/gms), ([, program]) => program);
  assert.deepEqual(
    programs,
    ['first-message', 'server', 'client'].map((name) => read(`docs/examples/${name}.mjs`)),
  );
});

test('every link in the manual leads somewhere', () => {
  const pages = [
    'README.md',
    ...readdirSync('docs', { recursive: true })
      .filter((name) => name.endsWith('.md'))
      .map((name) => join('docs', name)),
  ];
  const anchorsOf = (page) =>
    Array.from(read(page).matchAll(/^#+ (.*)/gm), ([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const broken = pages.flatMap((page) =>
    Array.from(read(page).matchAll(/\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)/g))
      .filter(([, path, anchor]) => {
        const target = path === '' ? page : join(dirname(page), path);
        return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
      })
      .map(([link]) => `${page} ${link}`),
  );
  assert.deepEqual(broken, []);
});
