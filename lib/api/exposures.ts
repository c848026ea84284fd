import { randomInt } from 'node:crypto';
import { addon } from '../binding/addon.js';
import { abortable } from '../common/abort.js';
import {
  checkByteViews,
  checkInteger,
  checkObject,
  checkOptions,
  checkSignal,
  checkText,
} from '../common/arguments.js';
import { RdmaError } from './errors.js';
import { Refusal, allocatePages, wholePages } from '../memory/registrar.js';
import { ExposedBytes } from '../protocol/reads/exposed-bytes.js';
import type { Catalog } from '../protocol/reads/owner.js';
import type { Exposure } from './types.js';
import { ENTRY_SIZE, IDENTITIES, MAX_NAME_LENGTH, blocksBefore } from '../wire/exposures.js';

/** Checks the name that `expose` or `open` is given. */
export function checkExposureName(name: unknown): string {
  const text = checkText(name, 'name');
  if (text.length > MAX_NAME_LENGTH)
    throw new RangeError(`"name" may have at most ${MAX_NAME_LENGTH} characters, but has ${text.length}.`);
  return text;
}

/** Whole pages of its own, so that peers can read nothing else, and a fork cannot part any of it from the adapter. */
function allocateTable(size: number): Buffer {
  const table = allocatePages(wholePages(Math.max(1, blocksBefore(size)) * ENTRY_SIZE));
  if (!(table instanceof Refusal)) return table;
  const text = `The checksums of ${size} bytes could not be allocated. Expose the bytes in smaller parts.`;
  throw new RdmaError('ERR_RDMA_TOO_LARGE', text, { size, cause: table.cause });
}

/** The public face of exposed bytes. */
class NamedExposure implements Exposure {
  readonly name: string;
  readonly size: number;
  readonly #exposed: ExposedBytes;
  readonly #withdraw: () => Promise<void>;
  #closing: Promise<void> | undefined;

  constructor(name: string, exposed: ExposedBytes, withdraw: () => Promise<void>) {
    this.name = name;
    this.size = exposed.size;
    this.#exposed = exposed;
    this.#withdraw = withdraw;
  }

  async publish(range?: unknown): Promise<void> {
    const { size, closed } = this.#exposed;
    const { offset, length } =
      range === undefined ? { offset: 0, length: size } : checkObject(range, 'range');
    const start = checkInteger(offset, 'offset', 0, size);
    const checkedLength = checkInteger(length, 'length', 0, size - start);
    if (closed)
      throw new RdmaError('ERR_RDMA_NOT_EXPOSED', `"${this.name}" has been closed. Expose the bytes again.`);
    await this.#exposed.publish(start, checkedLength);
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#withdraw());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** What one context has exposed, by name for peers that open it and by identity for those that read it. */
export class Exposures implements Catalog {
  /** A name is taken from the call of `expose`, and peers find it once that has resolved. */
  readonly #names = new Map<string, number>();
  readonly #visible = new Map<number, ExposedBytes>();
  /** These include the ones that are being prepared or closed. */
  readonly #all = new Set<Exposure>();
  readonly #register: (exposed: ExposedBytes) => Promise<unknown>;

  /** `register` pins an exposure ahead of its first reader. */
  constructor(register: (exposed: ExposedBytes) => Promise<unknown>) {
    this.#register = register;
  }

  named(name: string): ExposedBytes | undefined {
    return this.#visible.get(this.#names.get(name) ?? -1);
  }

  identified(identity: number): ExposedBytes | undefined {
    return this.#visible.get(identity);
  }

  /** As `Context.expose`. If `closeAll` comes first, the exposure that it gives is closed. */
  async expose(uncheckedName: unknown, bytes: unknown, options: unknown): Promise<Exposure> {
    const name = checkExposureName(uncheckedName);
    const views = checkByteViews(bytes, 'bytes');
    const signal = checkSignal(checkOptions(options, ['signal']).signal);
    if (this.#names.has(name))
      throw new TypeError(`"${name}" is exposed already. Close that exposure first, or choose another name.`);
    const [{ buffer, byteOffset }] = views;
    const size = views.reduce((total, { length }) => total + length, 0);
    const identity = randomInt(IDENTITIES - 1);
    const exposed = new ExposedBytes({ buffer, byteOffset, size }, allocateTable(size), identity, addon());
    const exposure: Exposure = new NamedExposure(name, exposed, async () => {
      this.#names.delete(name);
      this.#visible.delete(identity);
      await exposed.close();
      this.#all.delete(exposure);
    });
    this.#names.set(name, identity);
    this.#all.add(exposure);
    try {
      await abortable(Promise.all([exposed.publish(0, size), this.#register(exposed)]), signal);
    } catch (error) {
      await exposure.close();
      throw error;
    }
    if (!exposed.closed) this.#visible.set(identity, exposed);
    return exposure;
  }

  async closeAll(): Promise<void> {
    await Promise.all(Array.from(this.#all, (exposure) => exposure.close()));
  }
}
