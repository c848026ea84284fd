import { addon } from './addon.js';

const LIKELY_CAUSES: Record<string, string> = {
  IBV_WC_SUCCESS: 'the work completed',
  IBV_WC_LOC_LEN_ERR: 'the message is longer than the receive that was posted, or than the port allows',
  IBV_WC_LOC_QP_OP_ERR: 'the request does not suit this queue pair, or the message overran its receive',
  IBV_WC_LOC_PROT_ERR: 'a local region was closed with work outstanding, or does not allow local writes',
  IBV_WC_WR_FLUSH_ERR: 'the queue pair was in the error state, so look for an earlier failure',
  IBV_WC_BAD_RESP_ERR:
    'the peer sent an unexpected reply, so the two ends may not be connected to each other',
  IBV_WC_LOC_ACCESS_ERR: "the peer's write with immediate data named memory that it may not write",
  IBV_WC_REM_INV_REQ_ERR:
    "the peer's receive is too short, its queue pair does not allow this operation, or the MTUs differ",
  IBV_WC_REM_ACCESS_ERR:
    "the remote key is wrong, the range is outside the peer's region, or that region does not allow this access",
  IBV_WC_REM_OP_ERR: 'the peer could not use the receive that it had posted',
  IBV_WC_RETRY_EXC_ERR:
    'the peer did not answer: it has gone, the link is down, or the GID, LID, MTU or queue pair number is wrong',
  IBV_WC_RNR_RETRY_EXC_ERR: 'the peer had no receive posted',
  IBV_WC_REM_ABORT_ERR: 'the peer aborted the operation',
  IBV_WC_FATAL_ERR: 'the adapter failed, and the kernel log may say why',
  IBV_WC_RESP_TIMEOUT_ERR: "the peer's response did not come in time",
};

/** A completion status by name, with its likely cause: 'IBV_WC_RNR_RETRY_EXC_ERR (the peer had no receive posted)'. */
export function explainStatus(status: number): string {
  const name = addon().statusName(status);
  return `${name} (${LIKELY_CAUSES[name] ?? 'the adapter reported a fault, and the kernel log may say more'})`;
}
