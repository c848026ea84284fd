import { List, type Linked } from '../common/list.js';
import { RdmaError, codeOf, messageOf } from '../api/errors.js';
import { translateError } from './native-errors.js';
import { type Request, encodeRequest } from './requests.js';
import type { Completion } from './types.js';
import { WorkList } from '../binding/work-list.js';

/** A request that the adapter has been given. */
export interface Posted extends Linked<Posted> {
  readonly queue: WorkQueue;
  readonly workId: number;
  readonly request: Request;
}

/** A completion queue's unfinished requests, by the id that the adapter knows them by. */
export type Ledger = Map<number, Posted>;

// Never reused, so a completion that a closed pair left behind matches nothing.
let nextWorkId = 0;

/** The addon checks a whole chain before it posts any. Only the driver's own refusal can come half way. */
function isDriversRefusal(error: unknown): boolean {
  return error instanceof Error && 'syscall' in error && codeOf(error) !== 'ENOTCONN';
}

/** One direction of a queue pair. It holds each request, and so its regions, until that has finished. */
export class WorkQueue {
  readonly #list = new WorkList();
  readonly #unfinished = new List<Posted>();
  #size = 0;

  constructor(
    readonly pair: Completion['queuePair'],
    private readonly direction: 'send' | 'receive',
    private readonly depth: number,
    private readonly ledger: Ledger,
    private readonly postCells: (cells: Float64Array, length: number) => void,
  ) {}

  /** Posts all of the requests, or none. If the driver stops half way, the pair fails. */
  post(requests: readonly Request[]): void {
    if (this.#size + requests.length > this.depth) throw this.#fullError(requests.length);
    const firstId = nextWorkId;
    try {
      for (const request of requests) encodeRequest(this.#list, nextWorkId++, request);
      this.postCells(this.#list.cells, this.#list.length);
    } catch (error) {
      if (requests.length === 1 || !isDriversRefusal(error)) throw translateError(error);
      this.#record(requests, firstId);
      this.pair.fail();
      throw new RdmaError(
        'ERR_RDMA_VERBS',
        `The driver refused a chain of ${requests.length} requests (${messageOf(error)}), and may have started those ` +
          'before the one at fault. The queue pair is now in the error state. Post them singly on a new one to find it.',
        { cause: error },
      );
    } finally {
      this.#list.take();
    }
    this.#record(requests, firstId);
  }

  /** Work finishes in order, so a completion also accounts for the unsignaled requests before it. */
  finishThrough(workId: number): void {
    const unfinished = this.#unfinished;
    for (
      let first = unfinished.first;
      first !== undefined && first.workId <= workId;
      first = unfinished.first
    ) {
      unfinished.remove(first);
      this.#size--;
      this.ledger.delete(first.workId);
      for (const { region } of first.request.ranges) region.countRequests(-1);
    }
  }

  #record(requests: readonly Request[], firstId: number): void {
    let workId = firstId;
    for (const request of requests) {
      const posted = { previous: undefined, next: undefined, queue: this, workId, request };
      this.#unfinished.add(posted);
      this.#size++;
      this.ledger.set(workId++, posted);
      for (const { region } of request.ranges) region.countRequests(1);
    }
  }

  #fullError(count: number): RdmaError {
    return new RdmaError(
      'ERR_RDMA_VERBS',
      `The ${this.direction} queue holds ${this.#size} of ${this.depth} requests, so ${count} more ` +
        `will not fit. A request leaves when its completion, or a later one, is taken. ` +
        `Take completions, or raise "${this.direction}Depth". Nothing was posted.`,
    );
  }
}
