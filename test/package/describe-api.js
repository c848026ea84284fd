// Prints both entry points' exports and every type that they reach. To accept a change:
//   node test/package/describe-api.js > test/package/api.txt
import { join } from 'node:path';
import ts from 'typescript';
import { root } from '../../scripts/shell.js';

const dist = process.argv[2] ?? join(root, 'dist');
const entryPoints = { pindown: join(dist, 'index.d.ts'), 'pindown/verbs': join(dist, 'verbs/index.d.ts') };

const program = ts.createProgram(Object.values(entryPoints), { module: ts.ModuleKind.NodeNext, types: [] });
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true });

const byName = (a, b) => a.name.localeCompare(b.name, 'en');
const original = (symbol) =>
  symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
const statementOf = (declaration) =>
  ts.isVariableDeclaration(declaration) ? declaration.parent.parent : declaration;

function ownStatements(symbol) {
  return (symbol.declarations ?? [])
    .map(statementOf)
    .filter(
      ({ parent }) =>
        parent &&
        (ts.isSourceFile(parent) || ts.isModuleBlock(parent)) &&
        parent.getSourceFile().fileName.startsWith(dist),
    );
}

const reached = new Set();
function reach(symbol) {
  if (reached.has(symbol)) return;
  reached.add(symbol);
  ownStatements(symbol).forEach(function visit(node) {
    const mentioned = ts.isIdentifier(node) && checker.getSymbolAtLocation(node);
    if (mentioned) reach(original(mentioned));
    node.forEachChild(visit);
  });
}

for (const [name, path] of Object.entries(entryPoints)) {
  const exported = checker
    .getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(path)))
    .sort(byName);
  console.log(`// ${name} exports:\n${exported.map((symbol) => `//   ${symbol.name}\n`).join('')}`);
  exported.map(original).forEach(reach);
}
for (const statement of [...reached].sort(byName).flatMap(ownStatements)) {
  const text = printer.printNode(ts.EmitHint.Unspecified, statement, statement.getSourceFile());
  console.log(text.replace(/^(export )?(declare )?/, '').replace(/^ +#private;\n/m, ''));
}
