// Keeps the imports within lib/ pointing one way. docs/internals/architecture.md says what each part does.

/** Any part may also import itself and `leaf`. */
export const mayImport = {
  cli: ['doctor', 'files', 'index', 'binding'],
  doctor: ['cli', 'index', 'group', 'verbs', 'control', 'transport', 'memory', 'binding'],
  files: ['index', 'binding'],
  index: ['api'],
  api: ['group', 'stream', 'control', 'transport', 'memory', 'protocol', 'wire', 'binding'],
  group: ['binding'],
  stream: ['protocol', 'wire'],
  control: ['transport', 'protocol', 'wire', 'binding'],
  transport: ['memory', 'protocol', 'wire', 'binding'],
  memory: ['protocol', 'wire', 'binding'],
  protocol: ['wire'],
  verbs: ['binding'],
  wire: [],
  binding: [],
  leaf: [],
};

const apiLeaves = '(errors|options|types)\\.ts';

/** The parts that are not simply a folder. */
const patterns = {
  cli: '^lib/cli/(?!doctor/)',
  doctor: '^lib/cli/doctor/',
  index: '^lib/index\\.ts',
  api: `^lib/api/(?!${apiLeaves})`,
  leaf: `^lib/(common/|api/${apiLeaves})`,
};

const patternOf = (part) => patterns[part] ?? `^lib/${part}/`;

export default {
  forbidden: [
    { name: 'no-cycle', severity: 'error', from: {}, to: { circular: true } },
    {
      name: 'only-binding-loads-the-addon',
      severity: 'error',
      from: { pathNot: patternOf('binding') },
      to: { path: '^node_modules/bindings/' },
    },
    ...Object.entries(mayImport).map(([part, others]) => ({
      name: `imports-of-${part}`,
      severity: 'error',
      from: { path: patternOf(part) },
      to: { path: '^lib/', pathNot: [part, 'leaf', ...others].map(patternOf) },
    })),
  ],
  // Imports of types count too.
  options: { tsPreCompilationDeps: true, doNotFollow: 'node_modules' },
};
