import { resolve } from 'node:path';
import { test } from 'node:test';
import { RuleTester } from 'eslint';
import { importDirection } from '../../scripts/import-direction.js';

const importing = ([file, specifier]) => ({ filename: resolve('lib', file), code: `import '${specifier}';` });

test('the lint rule refuses imports that point the wrong way', () => {
  new RuleTester().run('import-direction', importDirection, {
    valid: [
      ['cli/send.ts', '../index.js'],
      ['cli/doctor/checks.ts', '../../verbs/index.js'],
      ['control/path.ts', '../protocol/frames.js'],
      ['protocol/frames.ts', '../errors.js'],
      ['binding/addon.ts', 'bindings'],
    ].map(importing),
    invalid: [
      ['cli/send.ts', '../verbs/index.js'],
      ['files/send.ts', '../context.js'],
      ['context.ts', './index.js'],
      ['memory/cache.ts', '../control/path.js'],
      ['protocol/frames.ts', '../memory/cache.js'],
      ['errors.ts', './control/path.js'],
      ['control/path.ts', 'bindings'],
    ].map((example) => ({ ...importing(example), errors: 1 })),
  });
});
