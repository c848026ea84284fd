// The Nodes that the package is tested on, besides the one that runs the tests.
import { join } from 'node:path';
import { condaPackages } from '../../scripts/conda.js';
import { installMissing } from '../../scripts/debian.js';
import { debian13 } from '../guest/debian-13.js';

export const nodeMajors = [20, 22, 24, 26];

/** The folder that holds bin/node: the one in PINDOWN_NODE_22, say, or else conda-forge's. */
export function prefixOf(major) {
  return process.env[`PINDOWN_NODE_${major}`] || condaPackages([`nodejs=${major}`]);
}

/** The command that runs an arm64 Node under qemu-user. */
export function arm64Node() {
  installMissing(['qemu-user']);
  const tree = debian13('arm64', ['nodejs', 'libibverbs1']);
  return ['qemu-aarch64', '-L', tree, join(tree, 'usr/bin/node')];
}
