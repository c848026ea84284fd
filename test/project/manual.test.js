import assert from 'node:assert/strict';
import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { exampleCases } from '../support/examples.js';
import { deadLinks } from '../support/links.js';

const read = (path) => readFileSync(path, 'utf8');

exampleCases('tcp');

test("the README's programs are the examples that are tested", () => {
  const programs = Array.from(read('README.md').matchAll(/^```js\n(.*?)^```/gms), ([, program]) => program);
  assert.deepEqual(
    programs,
    ['first-message', 'server', 'client', 'all-reduce'].map((name) => read(`docs/examples/${name}.mjs`)),
  );
});

test('every link in the manual leads somewhere', () => {
  assert.deepEqual(deadLinks('.'), []);
});

test("the users' pages stay within 13,000 words", () => {
  const pages = readdirSync('docs').filter((name) => name.endsWith('.md'));
  // As `wc -w` counts them.
  const words = pages.flatMap((name) => read(join('docs', name)).match(/\S+/g)).length;
  assert.ok(words > 0 && words <= 13_000, `They have ${words}. Mechanisms belong in docs/internals/.`);
});

test('the install commands and the changelog have the present version', () => {
  const { version } = JSON.parse(read('package.json'));
  for (const page of ['README.md', 'docs/install.md'])
    assert.deepEqual(new Set(read(page).match(/pindown-\S+\.tgz/g)), new Set([`pindown-${version}.tgz`]));
  assert.equal(/^## (.*)/m.exec(read('CHANGELOG.md'))[1], version);
});
