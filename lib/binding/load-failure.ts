import { messageOf } from '../errors.js';

const REBUILD =
  'Run "npm rebuild pindown". If install scripts are blocked, allow them for pindown first: ' +
  'with npm, list it under "allowScripts" in package.json and add --ignore-scripts=false; ' +
  'with pnpm, run "pnpm approve-builds" and then "pnpm rebuild pindown".';

/** Says why the addon did not load, and how to mend that. */
export function explainLoadFailure(cause: unknown): string {
  const reason = messageOf(cause);
  if (reason.includes('Could not locate the bindings file')) {
    return `pindown's addon has not been built, so its install script did not run or did not finish. ${REBUILD}`;
  }
  if (/libibverbs\.so[.\d]*: cannot open/.test(reason)) {
    return (
      `pindown's addon needs libibverbs, which is not installed (${reason}). ` +
      'Run "sudo apt install libibverbs1 ibverbs-providers" or "sudo dnf install libibverbs".'
    );
  }
  return `pindown's addon did not load (${reason}). It may have been built for another system. ${REBUILD}`;
}
