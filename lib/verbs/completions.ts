import { RdmaError } from '../errors.js';
import { CompletionCell as Cell, addon } from '../binding/addon.js';
import { explainStatus } from '../binding/status.js';
import type { Completion } from './types.js';
import type { Ledger } from './work-queue.js';

// IBV_WC_RECV_RDMA_WITH_IMM.
const RECEIVED_WRITE = 129;

/** Reads the completion at `cells[at]` and finishes its request. Gives nothing if its pair has been closed. */
export function takeCompletion(cells: Float64Array, at: number, ledger: Ledger): Completion | undefined {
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
