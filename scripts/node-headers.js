import { existsSync } from 'node:fs';
import { join } from 'node:path';

/** An environment in which node-gyp uses the headers of the Node under `prefix`, if it has them, and downloads none. */
export function localHeaders(prefix) {
  if (!existsSync(join(prefix, 'include/node/node_api.h'))) return {};
  // conda-forge's Node keeps libuv's headers outside include/node.
  const CPPFLAGS = `${process.env.CPPFLAGS ?? ''} -idirafter "${join(prefix, 'include')}"`;
  return { npm_config_nodedir: prefix, CPPFLAGS };
}
