// Compilers and headers old enough that what they build runs on the oldest systems that the README names.
import fs from 'node:fs';
import { join } from 'node:path';
import { condaPackages } from '../conda.js';
import { run } from '../shell.js';

/** Node's name for each architecture that has a prebuilt binary, and conda-forge's and GCC's. */
export const architectures = {
  x64: { platform: 'linux-64', triple: 'x86_64-conda-linux-gnu' },
  arm64: { platform: 'linux-aarch64', triple: 'aarch64-conda-linux-gnu' },
};

/** The folder of the oldest supported Node, whose headers make a binary that later ones load too. */
export const oldestNode = () => condaPackages(['nodejs=20']);

/** The folder of the oldest supported rdma-core, and of xxHash. */
export const oldestLibraries = () => condaPackages(['rdma-core=28', 'xxhash=0.8.3']);

/** Where to find a compiler's programs, such as 'g++', and the glibc that it links against. */
export function compilerFor(architecture) {
  const { platform, triple } = architectures[architecture];
  const prefix = condaPackages([`gxx_impl_${platform}=14.3`, `sysroot_${platform}=2.28`]);
  return {
    program: (name) => join(prefix, 'bin', `${triple}-${name}`),
    sysroot: join(prefix, triple, 'sysroot'),
  };
}

/**
 * Makes an empty libibverbs with the oldest one's symbols and versions, which are the same on every
 * architecture. The linker needs no more than that, and the host's own library is what gets loaded.
 */
function writeLinkLibrary({ program }, folder) {
  const table = run('readelf', ['--dyn-syms', '--wide', join(oldestLibraries(), 'lib/libibverbs.so')]);
  const symbols = [...table.matchAll(/ FUNC .* (\w+)@@(IBVERBS_[\d.]+)$/gm)];
  const versions = new Map();
  for (const [, name, version] of symbols) versions.set(version, `${versions.get(version) ?? ''} ${name};`);
  const script = join(folder, 'libibverbs.map');
  fs.writeFileSync(script, [...versions].map(([version, names]) => `${version} {${names} };\n`).join(''));
  const flags = ['-shared', `-Wl,--version-script=${script}`, '-Wl,-soname=libibverbs.so.1'];
  run(program('gcc'), [...flags, '-o', join(folder, 'libibverbs.so'), '-x', 'c', '-'], {
    input: symbols.map(([, name]) => `void ${name}(void) {}\n`).join(''),
  });
}

/** conda-forge's GCC records its own folder as the place to look for libraries. These rules do not. */
function writeSpecs({ program }, folder) {
  const specs = fs.readFileSync(run(program('gcc'), ['-print-file-name=specs']).trim(), 'utf8');
  fs.writeFileSync(join(folder, 'specs'), specs.replaceAll(/-rpath [^\s}]+/g, ''));
}

/** The environment in which node-gyp builds for `architecture`. It refers to files that this puts in `folder`. */
export function buildEnvironment(architecture, folder) {
  const compiler = compilerFor(architecture);
  writeLinkLibrary(compiler, folder);
  writeSpecs(compiler, folder);
  const includes = [oldestLibraries(), oldestNode()].map((prefix) => `-idirafter "${prefix}/include"`);
  return {
    npm_config_nodedir: oldestNode(),
    CC: compiler.program('gcc'),
    CXX: compiler.program('g++'),
    AR: compiler.program('ar'),
    CPPFLAGS: includes.join(' '),
    CXXFLAGS: '-ffunction-sections -fdata-sections',
    LDFLAGS: [
      `-specs="${folder}/specs" -L"${folder}"`,
      // An old system's libstdc++ lacks what this compiler calls, so the binary keeps a private copy of those parts.
      '-static-libstdc++ -Wl,--exclude-libs=ALL -Wl,--gc-sections -Wl,--strip-all',
    ].join(' '),
  };
}
