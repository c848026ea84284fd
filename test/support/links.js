import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';

const anchorsOf = (page) =>
  Array.from(readFileSync(page, 'utf8').matchAll(/^#+ (.*)/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

/** The links that lead nowhere, as `{ page, link }`, in the pages of a clone or of an installed package. */
export function deadLinks(folder) {
  const docs = readdirSync(join(folder, 'docs'), { recursive: true }).filter((name) => name.endsWith('.md'));
  return ['README.md', 'CHANGELOG.md', ...docs.map((name) => join('docs', name))].flatMap((page) =>
    Array.from(
      readFileSync(join(folder, page), 'utf8').matchAll(/\]\((?!http)(([^)#\s]*)(?:#([^)\s]+))?)\)/g),
    )
      .filter(([, , path, anchor]) => {
        const target = join(folder, path === '' ? page : join(dirname(page), path));
        return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
      })
      .map(([, link]) => ({ page, link })),
  );
}
