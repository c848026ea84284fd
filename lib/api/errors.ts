/** The `code` of an RdmaError. docs/troubleshooting.md explains each. */
export type RdmaErrorCode =
  | 'ERR_RDMA_NO_DEVICE'
  | 'ERR_RDMA_CONNECT'
  | 'ERR_RDMA_AUTH'
  | 'ERR_RDMA_PROTOCOL'
  | 'ERR_RDMA_CLOSED'
  | 'ERR_RDMA_PEER_LOST'
  | 'ERR_RDMA_CANCELLED'
  | 'ERR_RDMA_TOO_LARGE'
  | 'ERR_RDMA_INTEGRITY'
  | 'ERR_RDMA_BUFFER_CHANGED'
  | 'ERR_RDMA_PIN_LIMIT'
  | 'ERR_RDMA_UNREGISTERED'
  | 'ERR_RDMA_VERBS'
  | 'ERR_RDMA_NOT_EXPOSED'
  | 'ERR_RDMA_MISMATCH'
  | 'ERR_RDMA_REMOTE';

interface ErrorDetails {
  cause?: unknown;
  size?: number | undefined;
  tag?: number | undefined;
  retryable?: boolean | undefined;
  remoteCode?: string | undefined;
}

/** Every failure that is not a misuse of the API. Branch on `code`; the message is for people. */
export class RdmaError extends Error {
  readonly code: RdmaErrorCode;
  /** Size in bytes of the message concerned, where there is one. */
  declare readonly size?: number;
  /** Tag of the message concerned, where there is one. */
  declare readonly tag?: number;
  /** The other end, where there is one: HOST:PORT, with the host as it was dialled. */
  declare readonly peer?: string;
  /** True only for a request that certainly reached no handler, and so can be made again. */
  declare readonly retryable?: boolean;
  /** The `code` of the error that the peer's handler threw. */
  declare readonly remoteCode?: string;

  constructor(
    code: RdmaErrorCode,
    message: string,
    { cause, size, tag, retryable, remoteCode }: ErrorDetails = {},
  ) {
    super(message, cause === undefined ? undefined : { cause });
    this.code = code;
    if (size !== undefined) this.size = size;
    if (tag !== undefined) this.tag = tag;
    if (retryable !== undefined) this.retryable = retryable;
    if (remoteCode !== undefined) this.remoteCode = remoteCode;
  }

  static {
    this.prototype.name = 'RdmaError';
  }
}

/** Names the peer on an RdmaError that names none yet, for code that knows the peer and did not make the error. */
export function concerning<Failure>(peer: string, error: Failure): Failure {
  if (error instanceof RdmaError && error.peer === undefined) Object.assign(error, { peer });
  return error;
}

export function protocolError(fault: string): RdmaError {
  return new RdmaError(
    'ERR_RDMA_PROTOCOL',
    `The peer broke the protocol: ${fault}. Check that the other end is pindown and that nothing alters its traffic.`,
  );
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a system error or an RdmaError, such as 'ENOMEM'. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}
