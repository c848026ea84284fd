import { RdmaError } from '../api/errors.js';

/** A node of the ownership tree. Parents and children keep each other alive, and a parent closes its children. */
export abstract class Resource implements Disposable {
  readonly #parents: readonly Resource[];
  readonly #children = new Set<Resource>();
  #closed = false;

  protected constructor(parents: readonly Resource[]) {
    this.#parents = parents;
    for (const parent of parents) parent.#children.add(this);
  }

  /** Closes the children first. Closing again does nothing. */
  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    for (const child of this.#children) if (!child.closesLast()) child.close();
    for (const child of this.#children) child.close();
    for (const parent of this.#parents) parent.#children.delete(this);
    this.release();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  /** @internal */
  checkOpen(): void {
    if (this.#closed) throw this.closedError();
  }

  /** @internal */
  protected closedError(): RdmaError {
    return new RdmaError('ERR_RDMA_CLOSED', `This ${this.constructor.name} is closed, or its parent is.`);
  }

  /** @internal */
  protected closesLast(): boolean {
    return false;
  }

  /** @internal */
  protected abstract release(): void;
}
