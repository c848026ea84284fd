import { RdmaError, codeOf, messageOf } from '../api/errors.js';

const REMEDIES: Record<string, string> = {
  EACCES: 'Check the permissions on /dev/infiniband.',
  EPERM: 'Check the permissions on /dev/infiniband, and that "ulimit -l" is not 0.',
  EFAULT: 'The memory is read-only or cannot be pinned. Register read-only memory with { access: [] }.',
  EINVAL: "Check the arguments against the device's query(), and connect a queue pair only once.",
  EMFILE: 'The process is out of file descriptors. Close some, or raise "ulimit -n".',
  ENFILE: 'The host is out of file descriptors. Raise fs.file-max.',
  ENOMEM: 'Close what is unused, or raise the limit on locked memory ("ulimit -l").',
  ENOTCONN: 'Call connect() first.',
  ETIMEDOUT: "No host answered at the peer's GID. Check that the two GIDs can reach each other.",
};

/** An error from the addon, as the public API gives it. */
export function translateError(error: unknown): unknown {
  const code = codeOf(error);
  if (code === undefined || error instanceof RdmaError) return error;
  const message = messageOf(error);
  if (code === 'ERR_RDMA_CLOSED' || code === 'ERR_RDMA_UNREGISTERED') return new RdmaError(code, message);
  const isShortage = code === 'ENOMEM' && message.startsWith('ibv_reg_mr');
  return new RdmaError(
    isShortage ? 'ERR_RDMA_PIN_LIMIT' : 'ERR_RDMA_VERBS',
    `${message}. ${REMEDIES[code] ?? 'The kernel log may say why.'}`,
    { cause: error },
  );
}

/** Calls the addon, and translates what it throws. */
export function callNative<Result>(call: () => Result): Result {
  try {
    return call();
  } catch (error) {
    throw translateError(error);
  }
}
