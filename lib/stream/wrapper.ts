// `node:tls` and `node:http2` put a net.Socket of their own around any other Duplex, and ask that wrapper's handle for
// the addresses. The handle is private to Node, and has none to give. Should it ever change, nothing is found here,
// and the stream is treated like any other Duplex.

import { executionAsyncResource } from 'node:async_hooks';
import type { Socket } from 'node:net';

/** The parts of a stream that its wrapper should show as its own. */
type Wrapped = Pick<Socket, 'remoteAddress' | 'remotePort' | 'remoteFamily' | 'address'> &
  Record<'ref' | 'unref', () => unknown>;

/**
 * If the caller is being resumed by such a wrapper, lends it the stream's addresses, `ref` and `unref`, and
 * returns a promise of the wrapper's closing.
 */
export function equipWrapper(stream: Wrapped): Promise<void> | undefined {
  const handle: { close?: unknown } = executionAsyncResource();
  const { close } = handle;
  if ((Object.getPrototypeOf(handle) as object | null)?.constructor.name !== 'JSStream') return undefined;
  if (typeof close !== 'function') return undefined;
  // These fill in an object and return an error number.
  const giving = (address: object) => (result: object) => {
    Object.assign(result, address);
    return 0;
  };
  const { remoteAddress: address, remoteFamily: family, remotePort: port } = stream;
  return new Promise((resolve) => {
    Object.assign(handle, {
      getpeername: giving({ address, family, port }),
      getsockname: giving(stream.address()),
      ref: () => stream.ref(),
      unref: () => stream.unref(),
      close: (...parameters: unknown[]) => {
        resolve();
        Reflect.apply(close, handle, parameters);
      },
    });
  });
}
