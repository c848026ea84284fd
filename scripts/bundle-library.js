// Joins the modules that the entry points reach into one file, which loads in under half the time. V8 also folds its
// constants, as it cannot do with imports, or with the `var`s that esbuild would make of them.
import fs from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { transformSync } from 'esbuild';
import { rollup } from 'rollup';
import { root } from './shell.js';

const [lib, dist] = [join(root, 'lib'), join(root, 'dist')];
// As deep in the package as the module that looks for the addon.
const file = join(dist, 'bundle/library.js');
const TABLE = '\0table';

const sourceOf = (module) => join(lib, `${module}.ts`);

/** Code that exports an object for each module, with what that exports. */
function tableOf(exported) {
  const rows = [...exported].map(([module, names], index) => [
    `import * as module${index} from ${JSON.stringify(sourceOf(module))};`,
    `'${module}': { ${names.map((name) => `${name}: module${index}.${name}`).join(', ')} },`,
  ]);
  return `${rows.map(([line]) => line).join('\n')}\nexport default {\n${rows.map(([, row]) => row).join('\n')}\n};`;
}

/** Each module's own file in dist/ then only passes on its part, so whoever imports one meets the same instance. */
export async function bundleLibrary(entryPoints) {
  const exported = new Map();
  const plugin = {
    name: 'typescript',
    resolveId: (path, importer) =>
      path.startsWith('.') ? join(dirname(importer), path.replace(/\.js$/, '.ts')) : path,
    async load(id) {
      if (id !== TABLE) {
        const source = fs.readFileSync(id, 'utf8');
        return transformSync(source, { loader: 'ts', target: 'node20' }).code;
      }
      const reached = new Set(entryPoints.map(sourceOf));
      for (const id of reached) {
        const { exports, importedIds } = await this.load({ id, resolveDependencies: true });
        exported.set(relative(lib, id).replace(/\.ts$/, ''), exports);
        for (const each of importedIds) if (each.startsWith(lib)) reached.add(each);
      }
      return tableOf(exported);
    },
  };
  const bundle = await rollup({ input: TABLE, external: /^node:/, plugins: [plugin], treeshake: false });
  await bundle.write({ file });
  for (const [module, names] of exported) {
    const path = join(dist, `${module}.js`);
    const text = `import modules from './${relative(dirname(path), file)}';
export const { ${names.join(', ')} } = modules['${module}'];\n`;
    fs.writeFileSync(path, text);
  }
}
