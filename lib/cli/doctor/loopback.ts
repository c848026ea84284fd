import { randomBytes } from 'node:crypto';
import { codeOf, messageOf } from '../../api/errors.js';
import { type Context, type ContextOptions, createContext } from '../../index.js';
import { formatBytes } from '../terminal/format.js';
import { makeSecret } from '../secret.js';
import { findingsOf, type Finding } from './finding.js';

const TIMEOUT_SECONDS = 30;
/** One that is copied, and one that is registered and split. */
const SMALL = 64;
const LARGE = 4 * 1024 * 1024;

async function exchange(context: Context, signal: AbortSignal): Promise<void> {
  const [host, secret] = ['127.0.0.1', makeSecret()];
  const server = await context.listen({ host, port: 0, secret });
  const [near, far] = await Promise.all([
    context.connect({ host, port: server.address().port, secret, signal }),
    server.accept({ signal }),
  ]);
  for (const sent of [randomBytes(SMALL), randomBytes(LARGE)]) {
    const [{ data }] = await Promise.all([far.receive({ signal }), near.send(sent, { signal })]);
    if (!data.equals(sent)) throw new Error(`A message of ${formatBytes(sent.length)} arrived changed.`);
  }
  await context.close({ signal });
}

/** A real transfer within this process, through `options.device` or, without one, over TCP. */
export async function checkLoopback(
  options: ContextOptions & { device?: string },
  interrupt: AbortSignal,
): Promise<Finding> {
  const { ok, problem } = findingsOf('loopback');
  const medium = options.device ?? 'TCP';
  const context = createContext(options);
  const timeout = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  try {
    await exchange(context, AbortSignal.any([interrupt, timeout]));
    return ok(`${formatBytes(SMALL)} and ${formatBytes(LARGE)} arrived intact over ${medium}.`);
  } catch (error) {
    interrupt.throwIfAborted();
    const reason = timeout.aborted ? `It did not finish in ${TIMEOUT_SECONDS} s.` : messageOf(error);
    const fix =
      codeOf(error) === 'ERR_RDMA_PIN_LIMIT'
        ? { advice: 'Raise the memlock limit.' }
        : {
            advice: "Mend any problem above. Failing that, see the driver's messages:",
            lines: ['sudo dmesg | tail'],
          };
    return problem(`A transfer over ${medium} failed. ${reason}`, [fix]);
  } finally {
    await context[Symbol.asyncDispose]();
  }
}
