import { RdmaError } from '../errors.js';
import { callNative } from './native-errors.js';
import type { QueuePair } from './queue-pair.js';
import { type Request, encodeRequest } from './requests.js';
import { WorkList } from '../binding/work-list.js';

export interface Posted {
  readonly queue: WorkQueue;
  readonly workId: number;
  readonly request: Request;
}

/** A completion queue's unfinished requests, by the id that the adapter knows them by. */
export type Ledger = Map<number, Posted>;

// Never reused, so a completion that a closed pair left behind matches nothing.
let nextWorkId = 0;

/** One direction of a queue pair. It holds each request, and so its regions, until that has finished. */
export class WorkQueue {
  readonly #list = new WorkList();
  readonly #unfinished: number[] = [];

  constructor(
    readonly pair: QueuePair,
    private readonly direction: 'send' | 'receive',
    private readonly depth: number,
    private readonly ledger: Ledger,
    private readonly postCells: (cells: Float64Array, length: number) => void,
  ) {}

  /** Posts all of the requests, or none. */
  post(requests: readonly Request[]): void {
    if (this.#unfinished.length + requests.length > this.depth) throw this.#fullError(requests.length);
    const batch = requests.map((request) => ({ queue: this, workId: nextWorkId++, request }));
    for (const { workId, request } of batch) encodeRequest(this.#list, workId, request);
    callNative(() => this.postCells(this.#list.cells, this.#list.take()));
    for (const posted of batch) {
      this.#unfinished.push(posted.workId);
      this.ledger.set(posted.workId, posted);
    }
  }

  /** Work finishes in order, so a completion also accounts for the unsignaled requests before it. */
  finishThrough(workId: number): void {
    for (
      let first = this.#unfinished[0];
      first !== undefined && first <= workId;
      first = this.#unfinished[0]
    ) {
      this.ledger.delete(first);
      this.#unfinished.shift();
    }
  }

  #fullError(count: number): RdmaError {
    return new RdmaError(
      'ERR_RDMA_VERBS',
      `The ${this.direction} queue holds ${this.#unfinished.length} of ${this.depth} requests, so ${count} more ` +
        `will not fit. A request leaves when its completion, or a later one, is taken. ` +
        `Take completions, or raise "${this.direction}Depth". Nothing was posted.`,
    );
  }
}
