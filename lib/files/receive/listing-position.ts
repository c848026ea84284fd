import { protocolError } from '../../api/errors.js';
import { fromLatin1 } from '../fs/file-system.js';
import type { Exclusion } from '../patterns.js';
import { DEEPEST_FOLDER } from '../protocol/records.js';

/** What a listing must keep to. */
export interface ListingLimits {
  /** What the sender must leave out, and what must not be deleted. */
  excludes?: Exclusion;
  /** Whether the sender may send this path. A folder that `isImplied` only leads to what was asked for. */
  expects?: ((path: string, isImplied: boolean, isExcluded: boolean) => boolean) | undefined;
}

/** What a name is listed as. */
export interface Listed {
  kind: string;
  isImplied?: boolean | undefined;
}

/** Where a listing is in its tree. It throws ERR_RDMA_PROTOCOL at what may not come there. Names are in Latin-1. */
export class ListingPosition {
  /** From the top of the transfer, with a final slash unless it is empty. */
  prefix = '';
  readonly #limits: ListingLimits;
  readonly #hasOneEntry: boolean;
  /** The folders that it is in. */
  readonly #entered: string[] = [];
  #lastName = '';

  constructor(limits: ListingLimits, hasOneEntry: boolean) {
    this.#limits = limits;
    this.#hasOneEntry = hasOneEntry;
  }

  get isAtTop(): boolean {
    return this.#entered.length === 0;
  }

  /** Names must ascend within a folder, which rules out a duplicate without a list. */
  check(names: readonly string[], as: Listed): void {
    for (const name of names) this.#check(name, as);
  }

  #check(name: string, { kind, isImplied = kind === 'omitted' }: Listed): void {
    const { excludes, expects } = this.#limits;
    if (this.#lastName >= name)
      throw protocolError(`the name "${fromLatin1(name).toString()}" is repeated or out of order`);
    const path = this.prefix + name;
    const isSecond = this.isAtTop && this.#hasOneEntry && this.#lastName !== '';
    const isExcluded = kind !== 'omitted' && (excludes?.(path, kind === 'folder') ?? false);
    if (isSecond || !(expects?.(path, isImplied, isExcluded) ?? (isImplied || !isExcluded)))
      throw protocolError(`it sent "${fromLatin1(path).toString()}", which was not asked for`);
    this.#lastName = name;
  }

  /** Descends into the folder that was checked last. */
  enter(): void {
    if (this.#entered.push(this.#lastName) > DEEPEST_FOLDER)
      throw protocolError(`folders are more than ${DEEPEST_FOLDER} deep`);
    this.prefix += `${this.#lastName}/`;
    this.#lastName = '';
  }

  leave(): void {
    const name = this.#entered.pop();
    if (name === undefined) throw protocolError('it tried to leave the folder being received into');
    this.prefix = this.prefix.slice(0, -name.length - 1);
    this.#lastName = name;
  }
}
