import { onAbort } from '../common/abort.js';
import { checkInteger, checkOptions, checkSignal, wrongType } from '../common/arguments.js';
import { List, type Linked } from '../common/list.js';
import { RdmaError } from '../api/errors.js';
import type { Abortable } from '../api/types.js';
import { CompletionCell as Cell, type NativeCompletionQueue, addon } from '../binding/addon.js';
import { explainStatus } from '../binding/status.js';
import type { DeviceEvents } from '../binding/device-events.js';
import { Device } from './device.js';
import { callNative } from './native-errors.js';
import { Resource } from './resource.js';
import type { Completion } from './types.js';
import type { Ledger } from './work-queue.js';

interface Waiter extends Linked<Waiter> {
  stopWatching?: () => void;
  resolve(completion: Completion): void;
  reject(reason: unknown): void;
}

const BATCH = 64;
// A loop of waits that are all ready at once would otherwise never let timers run.
const WAITS_PER_TURN = 256;
// IBV_WC_RECV_RDMA_WITH_IMM.
const RECEIVED_WRITE = 129;

/** Reads the completion at `cells[at]` and finishes its request. Gives nothing if its pair has been closed. */
function takeCompletion(cells: Float64Array, at: number, ledger: Ledger): Completion | undefined {
  const cell = (index: number) => cells[at + index] ?? 0;
  const posted = ledger.get(cell(Cell.id));
  if (posted === undefined) return undefined;
  const { queue, workId, request } = posted;
  queue.finishThrough(workId);

  const completion: Completion = {
    id: request.id,
    queuePair: queue.pair,
    opcode: cell(Cell.opcode) === RECEIVED_WRITE ? 'receiveWrite' : request.opcode,
    status: 'IBV_WC_SUCCESS',
    length: cell(Cell.length),
    immediate: cell(Cell.immediate) < 0 ? undefined : cell(Cell.immediate),
    error: undefined,
  };
  const status = cell(Cell.status);
  if (status !== 0) {
    completion.status = addon().statusName(status);
    completion.error = new RdmaError(
      'ERR_RDMA_VERBS',
      `The ${request.opcode} with id ${request.id} failed with ${explainStatus(status)}. ` +
        `The vendor's code is ${cell(Cell.vendorError)}.`,
    );
  } else if (request.opcode !== 'receive') {
    // Adapters need not report the length of a send or a write.
    completion.length = request.ranges.reduce((sum, { length }) => sum + length, 0);
  }
  return completion;
}

/** Where finished work requests are reported. */
export class CompletionQueue extends Resource {
  /** @internal */
  readonly native: NativeCompletionQueue;
  /** @internal */
  readonly ledger: Ledger = new Map();
  readonly #id: number;
  readonly #events: DeviceEvents;
  readonly #cells = new Float64Array(BATCH * Cell.cells);
  readonly #waiters = new List<Waiter>();
  #waitsThisTurn = 0;
  #failure: RdmaError | undefined;

  /** `depth` is how many completions may wait to be taken: 1,024 by default. */
  constructor(device: Device, options?: { depth?: number | undefined }) {
    if (!(device instanceof Device)) throw wrongType('device', 'a Device', device);
    const { depth = 1024 } = checkOptions(options, ['depth']);
    const checkedDepth = checkInteger(depth, 'depth', 1, device.query().maxCompletions);
    const events = device.events();
    const id = events.nextId++;
    const native = callNative(() => new (addon().CompletionQueue)(device.native, checkedDepth, id));
    super([device]);
    this.native = native;
    this.#id = id;
    this.#events = events;
    events.completionQueues.set(id, {
      onCompletion: () => this.#beginTurn(),
      onFailure: (event) => this.#fail(event, checkedDepth),
    });
  }

  /** Takes the completions that are ready, up to `most` (64 by default). It never waits. */
  poll(most: number = BATCH): Completion[] {
    checkInteger(most, 'most', 1);
    if (this.#failure) throw this.#failure;
    const taken: Completion[] = [];
    while (taken.length < most) {
      const wanted = Math.min(most - taken.length, BATCH);
      const cells = wanted === BATCH ? this.#cells : this.#cells.subarray(0, wanted * Cell.cells);
      const count = callNative(() => this.native.poll(cells));
      for (let index = 0; index < count; index++) {
        const completion = takeCompletion(cells, index * Cell.cells, this.ledger);
        if (completion) taken.push(completion);
      }
      if (count < wanted) break;
    }
    return taken;
  }

  /** Takes the next completion, failed or not. It holds the event loop open, and an abort loses no completion. */
  wait(options?: Abortable): Promise<Completion> {
    return new Promise((resolve, reject) => {
      const signal = checkSignal(checkOptions(options, ['signal']).signal);
      this.checkOpen();
      this.#add({ previous: undefined, next: undefined, resolve, reject }, signal);
      if (++this.#waitsThisTurn < WAITS_PER_TURN) this.#serve();
      else if (this.#waitsThisTurn === WAITS_PER_TURN) setImmediate(() => this.#beginTurn());
    });
  }

  #add(waiter: Waiter, signal: AbortSignal | undefined): void {
    this.#waiters.add(waiter);
    waiter.stopWatching = onAbort(signal, (reason) => {
      this.#remove(waiter).reject(reason);
      this.#holdLoop();
    });
  }

  #remove(waiter: Waiter): Waiter {
    this.#waiters.remove(waiter);
    waiter.stopWatching?.();
    return waiter;
  }

  #beginTurn(): void {
    this.#waitsThisTurn = 0;
    this.#serve();
  }

  #serve(): void {
    try {
      for (let waiter = this.#waiters.first; waiter !== undefined; waiter = this.#waiters.first) {
        const completion = this.poll(1)[0] ?? this.#armAndPoll();
        if (completion === undefined) break;
        this.#remove(waiter).resolve(completion);
      }
      this.#holdLoop();
    } catch (error) {
      this.#rejectWaiters(error);
    }
  }

  // A completion that came just before arming raises no event.
  #armAndPoll(): Completion | undefined {
    callNative(() => this.native.arm());
    return this.poll(1)[0];
  }

  #holdLoop(): void {
    this.#events.setWaiting(this.#id, this.#waiters.first !== undefined);
  }

  #rejectWaiters(reason: unknown): void {
    while (this.#waiters.first !== undefined) this.#remove(this.#waiters.first).reject(reason);
    this.#holdLoop();
  }

  #fail(event: string, depth: number): void {
    const cause =
      event === 'IBV_EVENT_CQ_ERR'
        ? `more than ${depth} completions were left untaken. Raise "depth"`
        : 'the device failed or was removed. Open it again';
    this.#failure ??= new RdmaError('ERR_RDMA_VERBS', `Completions were lost (${event}): ${cause}.`);
    this.#rejectWaiters(this.#failure);
  }

  /** @internal */
  protected release(): void {
    this.#failure = this.closedError();
    this.#rejectWaiters(this.#failure);
    this.#events.completionQueues.delete(this.#id);
    this.native.close();
  }
}
