import { types } from 'node:util';
import { ELEMENT_TYPES, REDUCTIONS } from '../binding/reduction.js';
import { abortable, onAbort } from '../common/abort.js';
import {
  checkByteViews,
  checkChoice,
  checkInteger,
  checkOptions,
  checkSignal,
  checkText,
  wrongType,
} from '../common/arguments.js';
import { checkSecret } from '../common/secret.js';
import { Collectives } from '../group/collectives.js';
import { type JoinPlan, type GroupParts, joinGroup } from '../group/join/join.js';
import { MAX_RANKS, detectLauncher } from '../group/launchers/detect.js';
import { awaitBriefly } from '../group/messages.js';
import type { ByteRange } from '../group/ring.js';
import { RdmaError } from './errors.js';
import { MAX_TIMEOUT } from './options.js';
import type { Connection, Context, Group } from './types.js';

const JOIN_TIMEOUT = 60_000;
const JOIN_OPTIONS = ['rank', 'size', 'host', 'port', 'secret', 'timeout', 'signal'] as const;
const SIGNAL_ONLY = ['signal'] as const;

function checkPlan(given: Partial<Record<(typeof JOIN_OPTIONS)[number], unknown>>): JoinPlan {
  const host = given.host === undefined ? undefined : checkText(given.host, 'host');
  const port = given.port === undefined ? undefined : checkInteger(given.port, 'port', 1, 65535);
  const timeout = checkInteger(given.timeout ?? JOIN_TIMEOUT, 'timeout', 1, MAX_TIMEOUT);
  const isPlaced = given.rank !== undefined && given.size !== undefined;
  const isComplete = isPlaced && (given.size === 1 || (host !== undefined && port !== undefined));
  const launcher = isComplete ? undefined : detectLauncher();
  const alone = given.rank === undefined && given.size === undefined ? { rank: 0, size: 1 } : undefined;
  const size = checkInteger(given.size ?? (launcher ?? alone)?.size, 'size', 1, MAX_RANKS);
  const rank = checkInteger(given.rank ?? (launcher ?? alone)?.rank, 'rank', 0, size - 1);
  if (size > 1 && launcher === undefined && !isComplete)
    throw new TypeError(
      'Without a launcher, join() needs the "host" of rank 0 and a "port" that is free there.',
    );
  // A group of one has no use for the default secret, which may have to be made.
  const secret = checkSecret(size === 1 ? (given.secret ?? false) : given.secret);
  return { rank, size, host, port, timeout, launcher, secret };
}

function checkByteRange(value: unknown, name: string): ByteRange {
  const views = checkByteViews(value, name);
  const [{ buffer, byteOffset }] = views;
  return { buffer, byteOffset, byteLength: views.reduce((sum, view) => sum + view.length, 0) };
}

/** By name, because a test runner's sandbox has constructors of its own. */
function checkElementType(array: unknown): number {
  const name = types.isTypedArray(array) ? array[Symbol.toStringTag] : undefined;
  const type = ELEMENT_TYPES.findIndex((each) => each.name === name);
  if (type < 0)
    throw wrongType('array', 'a typed array of integers, or a Float32Array or Float64Array', array);
  return type;
}

/** One that has been aborted already must reach the group, since the other ranks are waiting. */
function checkCallSignal(signal: unknown): AbortSignal | undefined {
  return signal instanceof AbortSignal ? signal : checkSignal(signal);
}

function groupClosed(): RdmaError {
  return new RdmaError('ERR_RDMA_CLOSED', 'The group is closed. Call join() for a new one.');
}

/** The public face of a group: checks arguments, and ends its parts in order. */
class JoinedGroup implements Group {
  readonly rank: number;
  readonly size: number;
  readonly #parts: GroupParts;
  readonly #collectives: Collectives;
  readonly #onEnd: () => void;
  #closing: Promise<void> | undefined;

  constructor(parts: GroupParts, maxMessageSize: number, onEnd: () => void) {
    this.rank = parts.links.rank;
    this.size = parts.links.size;
    this.#parts = parts;
    this.#collectives = new Collectives(parts.links, maxMessageSize);
    this.#onEnd = onEnd;
  }

  async peer(rank: unknown, options?: unknown): Promise<Connection> {
    const other = checkInteger(rank, 'rank', 0, this.size - 1);
    if (other === this.rank)
      throw new RangeError(`"rank" is ${other}, this process's own. A peer is another rank.`);
    const signal = checkSignal(checkOptions(options, SIGNAL_ONLY).signal);
    if (this.#closing !== undefined) throw groupClosed();
    return abortable(this.#parts.switchboard.peer(other), signal);
  }

  barrier(options?: unknown): Promise<void> {
    return this.#call(() =>
      this.#collectives.barrier('barrier', checkCallSignal(checkOptions(options, SIGNAL_ONLY).signal)),
    );
  }

  broadcast(bytes: unknown, options?: unknown): Promise<void> {
    return this.#call(() => {
      const { root = 0, signal } = checkOptions(options, ['root', 'signal']);
      const checkedRoot = checkInteger(root, 'root', 0, this.size - 1);
      return this.#collectives.broadcast(
        checkByteRange(bytes, 'bytes'),
        checkedRoot,
        checkCallSignal(signal),
      );
    });
  }

  allGather(bytes: unknown, options?: unknown): Promise<Buffer[]> {
    return this.#call(() => {
      const { signal } = checkOptions(options, SIGNAL_ONLY);
      return this.#collectives.allGather(checkByteRange(bytes, 'bytes'), checkCallSignal(signal));
    });
  }

  allReduce(array: unknown, options?: unknown): Promise<void> {
    return this.#call(() => {
      const { op = 'sum', signal } = checkOptions(options, ['op', 'signal']);
      const reduction = REDUCTIONS.indexOf(checkChoice(op, 'op', REDUCTIONS));
      const type = checkElementType(array);
      return this.#collectives.allReduce(
        checkByteRange(array, 'array'),
        type,
        reduction,
        checkCallSignal(signal),
      );
    });
  }

  async close(options?: unknown): Promise<void> {
    const signal = checkCallSignal(checkOptions(options, SIGNAL_ONLY).signal);
    const abort = () => void this[Symbol.asyncDispose]();
    if (signal?.aborted === true) abort();
    const stop = onAbort(signal, abort);
    try {
      await (this.#closing ??= this.#closeWithOthers());
    } finally {
      stop();
      signal?.throwIfAborted();
    }
  }

  /** Does not wait for the other ranks. They can still finish every call that this one has finished. */
  async [Symbol.asyncDispose](): Promise<void> {
    const { switchboard, links } = this.#parts;
    if (this.#collectives.pending > 0)
      links.fail({
        code: 'ERR_RDMA_PEER_LOST',
        clause: `${switchboard.name} left it in the middle of a call.`,
      });
    switchboard.stopDialling(groupClosed());
    const ended = awaitBriefly(Promise.all([switchboard.flushPeers(), links.close()])).then(() =>
      this.#end(),
    );
    await Promise.allSettled([ended, (this.#closing ??= ended)]);
  }

  #call<Result>(start: () => Promise<Result>): Promise<Result> {
    try {
      if (this.#closing !== undefined) throw groupClosed();
      return start();
    } catch (error) {
      this.#collectives.skip();
      return Promise.reject(error as Error);
    }
  }

  async #closeWithOthers(): Promise<void> {
    const { switchboard, links, lobby } = this.#parts;
    const { failureReported } = this.#collectives;
    switchboard.stopDialling(groupClosed());
    // These close first, or a rank that is waiting for a message from this one would never come to its own close.
    const peersClosed = switchboard.closePeers();
    peersClosed.catch(() => undefined);
    try {
      // The others must not find the old lobby when they join again.
      await lobby?.close();
      await this.#collectives.barrier('close', undefined);
      await Promise.all([peersClosed, links.close()]);
    } catch (error) {
      await awaitBriefly(Promise.allSettled([peersClosed, links.close()]));
      if (!failureReported) throw error;
    } finally {
      await this.#end();
    }
  }

  async #end(): Promise<void> {
    await Promise.all([this.#parts.switchboard.destroy(), this.#parts.lobby?.close()]);
    this.#onEnd();
  }
}

/** The groups of one context. They end before its connections do. */
export class Groups {
  readonly #context: Context;
  readonly #createTcpContext: () => Context;
  readonly #maxMessageSize: number;
  readonly #joins = new Map<AbortController, Promise<unknown>>();
  readonly #open = new Set<Group>();

  constructor(context: Context, createTcpContext: () => Context, maxMessageSize: number) {
    this.#context = context;
    this.#createTcpContext = createTcpContext;
    this.#maxMessageSize = maxMessageSize;
  }

  get any(): boolean {
    return this.#joins.size + this.#open.size > 0;
  }

  async join(options: unknown): Promise<Group> {
    const given = checkOptions(options, JOIN_OPTIONS);
    const plan = checkPlan(given);
    const cancellation = new AbortController();
    const stop = onAbort(checkSignal(given.signal), (reason) => cancellation.abort(reason));
    const joined = joinGroup(this.#context, this.#createTcpContext, plan, cancellation.signal).then(
      (parts) => {
        const group: Group = new JoinedGroup(parts, this.#maxMessageSize, () => this.#open.delete(group));
        this.#open.add(group);
        return group;
      },
    );
    this.#joins.set(cancellation, joined);
    try {
      return await joined;
    } finally {
      stop();
      this.#joins.delete(cancellation);
    }
  }

  /** Calls `end` for each group, once the joins that are under way have been given up for `reason`. */
  async endAll(
    reason: RdmaError,
    end: (group: Group) => PromiseLike<void>,
  ): Promise<PromiseSettledResult<void>[]> {
    for (const cancellation of this.#joins.keys()) cancellation.abort(reason);
    if (this.#joins.size > 0) await Promise.allSettled(this.#joins.values());
    return Promise.allSettled(Array.from(this.#open, end));
  }
}
