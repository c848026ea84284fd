// A node:test reporter that hands each event to the supervising process, as a line of JSON on descriptor 3.
import { writeSync } from 'node:fs';
import { inspect } from 'node:util';

function describe(error) {
  const cause = error.code === 'ERR_TEST_FAILURE' ? (error.cause ?? error.message) : error;
  const text = typeof cause === 'string' ? cause : inspect(cause, { maxArrayLength: 16 });
  return text.replace(/^ +at .*node:(internal|async_hooks).*[^{\n]\n/gm, '');
}

export default async function* report(events) {
  for await (const { type, data } of events) {
    const { name, nesting, message, details } = data;
    const event = {
      type,
      name,
      nesting,
      message,
      skipped: Boolean(data.skip || data.todo),
      isSuite: details?.type === 'suite',
      milliseconds: details?.duration_ms,
      failureType: details?.error?.failureType,
      error: details?.error && describe(details.error),
    };
    writeSync(3, `${JSON.stringify(event)}\n`);
  }
  yield '';
}
