// An ESLint rule that keeps the imports within lib/ pointing one way.
import { dirname, relative, resolve } from 'node:path';

const lib = resolve(import.meta.dirname, '../lib');

/** Any part may import these top-level files, and common/. The other top-level files are the `api` part. */
const leaves = ['errors', 'settings', 'types'];

export const mayImport = {
  cli: ['doctor', 'files', 'index', 'binding'],
  doctor: ['cli', 'index', 'verbs', 'control', 'carriers', 'memory', 'binding'],
  files: ['index', 'binding'],
  index: ['api'],
  api: ['stream', 'control', 'carriers', 'memory', 'protocol', 'wire', 'binding'],
  stream: ['protocol', 'wire'],
  control: ['carriers', 'protocol', 'wire', 'binding'],
  carriers: ['memory', 'protocol', 'wire', 'binding'],
  memory: ['protocol', 'wire', 'binding'],
  protocol: ['wire'],
  verbs: ['binding'],
  wire: [],
  binding: [],
  leaf: [],
};

function partOf(path) {
  const [first, ...rest] = relative(lib, path).split('/');
  if (first === 'cli' && rest[0] === 'doctor') return 'doctor';
  if (rest.length > 0) return first === 'common' ? 'leaf' : first;
  const name = first.replace(/\.[jt]s$/, '');
  if (leaves.includes(name)) return 'leaf';
  return name === 'index' ? 'index' : 'api';
}

function isAllowed(importer, specifier) {
  const from = partOf(importer);
  if (specifier === 'bindings') return from === 'binding';
  if (!specifier.startsWith('.')) return true;
  const to = partOf(resolve(dirname(importer), specifier));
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
