// An ESLint rule that keeps the imports within lib/ pointing one way.
import { dirname, join, relative, resolve } from 'node:path';

const lib = resolve(import.meta.dirname, '../lib');

/** Any part may import these top-level files, and common/. The other top-level files are the `api` part. */
const leaves = ['errors', 'settings', 'types'];

const mayImport = {
  cli: ['files', 'index'],
  files: ['index'],
  index: ['api', 'link', 'memory', 'protocol', 'verbs'],
  api: ['stream', 'link', 'memory', 'protocol', 'verbs'],
  stream: ['protocol'],
  link: ['memory', 'protocol', 'verbs'],
  memory: ['protocol', 'verbs'],
  protocol: [],
  verbs: [],
  leaf: [],
};

function partOf(path) {
  const [first, ...rest] = relative(lib, path).split('/');
  if (rest.length > 0) return first === 'common' ? 'leaf' : first;
  const name = first.replace(/\.[jt]s$/, '');
  if (leaves.includes(name)) return 'leaf';
  return name === 'index' ? 'index' : 'api';
}

function isAllowed(importer, specifier) {
  const from = partOf(importer);
  if (specifier === 'bindings') return from === 'verbs';
  if (!specifier.startsWith('.')) return true;
  const to = partOf(resolve(dirname(importer), specifier));
  if (['memory', 'verbs'].includes(to) && importer.startsWith(join(lib, 'cli/doctor'))) return true;
  return to === from || to === 'leaf' || mayImport[from]?.includes(to);
}

export const importDirection = {
  meta: {
    type: 'problem',
    messages: {
      wrongWay: "The {{part}} part may not import '{{specifier}}'. See scripts/import-direction.js.",
    },
  },
  create(context) {
    function check({ source }) {
      if (typeof source?.value !== 'string' || isAllowed(context.filename, source.value)) return;
      const data = { part: partOf(context.filename), specifier: source.value };
      context.report({ node: source, messageId: 'wrongWay', data });
    }
    return { 'ImportDeclaration, ImportExpression, ExportAllDeclaration, ExportNamedDeclaration': check };
  },
};
