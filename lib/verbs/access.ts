import { checkChoice, wrongType } from '../common/arguments.js';
import { Access } from '../binding/addon.js';
import type { AccessRight } from './types.js';

const RIGHTS = Object.keys(Access) as AccessRight[];

/** Turns a list of rights into libibverbs' flags. */
export function checkAccess(rights: unknown): number {
  if (!Array.isArray(rights)) throw wrongType('access', 'an array', rights);
  let flags = 0;
  for (const right of rights) flags |= Access[checkChoice(right, 'access', RIGHTS)];
  // libibverbs refuses either of these without local write.
  return flags & (Access.remoteWrite | Access.remoteAtomic) ? flags | Access.localWrite : flags;
}
