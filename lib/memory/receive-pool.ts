import { Buffer } from 'node:buffer';
import { addon, type NativeLoans } from '../binding/addon.js';
import { NumberMap } from '../common/number-map.js';
import type { ReceiveBlock, ReceiveBlocks } from '../protocol/lease.js';
import { ByteList } from '../protocol/rendezvous/byte-list.js';
import { expectGarbage } from '../common/garbage.js';

/** Below this size the allocator is as fast. */
const MIN_POOLED = 16 * 1024;
/** What the pool knows of, in use or not. */
const MAX_BYTES = 192 * 2 ** 20;
/**
 * V8 has counted a block already, and counting its buffer too would bring on full collections. But garbage that it
 * does not count can lie for long, in a worker for instance. So this much at most is lent uncounted.
 */
const MAX_UNCOUNTED = 96 * 2 ** 20;
const MAX_WEIGHT = 4 * 2 ** 20;
/** Block sizes have this many steps to each doubling, so a message that is kept wastes an eighth at most. */
const STEPS = 8;
const MIN_HUGE = 4 * 2 ** 20;
/** A block goes once it has lain idle, or stayed with the application, for one whole interval. */
const TIDY_INTERVAL = 1000;

const returned = new Float64Array(256);

class Block implements ReceiveBlock {
  /** `filling` while the protocol has it, and `lent` while the application's buffer may be alive. */
  state: 'idle' | 'filling' | 'lent' = 'filling';
  /** Whether it has been taken since the last tidying. */
  recent = true;
  readonly id: number;
  readonly bytes: Buffer;
  readonly target: ByteList;

  constructor(id: number, bytes: Buffer) {
    this.id = id;
    this.bytes = bytes;
    this.target = new ByteList([bytes]);
  }
}

/**
 * The memory of messages that are received without `into`. A new buffer would cost a fault for each page and a
 * registration, which is several times all the rest. So a message lands in a block that the application never sees,
 * and gets an ArrayBuffer of its own over exactly its bytes. When V8 frees that, on any thread, the block comes back.
 *
 * To the registration cache a block is a buffer like any other that is reused. So it counts in the budget while it is
 * registered, and gives way to a shortage and to `suspend`.
 */
export class ReceivePool implements ReceiveBlocks {
  bytes = 0;
  readonly #blocks = new Map<number, Block>();
  /** By size. The last to come back is the first to be taken, so that the rest can go. */
  readonly #idle = new Map<number, Block[]>();
  readonly #deregister: (buffer: ArrayBufferLike) => void;
  #loans: NativeLoans | undefined;
  #tidying: NodeJS.Timeout | undefined;
  #nextId = 0;
  /** The sizes of the uncounted loans, whose blocks may have been dropped since. */
  readonly #uncounted = new NumberMap<number>();
  #uncountedBytes = 0;

  constructor(deregister: (buffer: ArrayBufferLike) => void) {
    this.#deregister = deregister;
  }

  take(length: number): Block | undefined {
    if (length < MIN_POOLED || length > MAX_BYTES / 3) return undefined;
    const step = (1 << (31 - Math.clz32(length))) / STEPS;
    const size = Math.ceil(length / step) * step;
    let block = this.#idle.get(size)?.pop();
    if (block === undefined) {
      this.#collect();
      block = this.#idle.get(size)?.pop() ?? this.#grow(size);
    }
    if (block === undefined) return undefined;
    block.state = 'filling';
    block.recent = true;
    return block;
  }

  lend(block: Block, length: number): Buffer {
    // A buffer that lives through two collections needs a full one, so a few messages pass between them.
    expectGarbage(Math.min(length, MAX_WEIGHT));
    block.state = 'lent';
    const counted = this.#uncountedBytes + length > MAX_UNCOUNTED;
    const buffer = (this.#loans ??= new (addon().Loans)()).lend(block.bytes, length, block.id, counted);
    if (!counted) {
      this.#uncounted.set(block.id, length);
      this.#uncountedBytes += length;
    }
    return Buffer.from(buffer);
  }

  giveBack(block: Block): void {
    if (!this.#blocks.has(block.id)) return;
    block.state = 'idle';
    const idle = this.#idle.get(block.bytes.length);
    if (idle === undefined) this.#idle.set(block.bytes.length, [block]);
    else idle.push(block);
  }

  /** Lets go of every block that is not being filled. The application's buffers stay as they are. */
  empty(): void {
    this.#drop(() => true);
  }

  #collect(): void {
    for (let count; (count = this.#loans?.takeReturned(returned) ?? 0) > 0;) {
      for (let at = 0; at < count; at++) {
        const id = Math.trunc(returned[at] as number);
        this.#uncountedBytes -= this.#uncounted.get(id) ?? 0;
        this.#uncounted.delete(id);
        const block = this.#blocks.get(id);
        if (block !== undefined) this.giveBack(block);
      }
    }
  }

  #grow(size: number): Block | undefined {
    if (this.bytes + size > MAX_BYTES) return undefined;
    const block = new Block(this.#nextId++, Buffer.alloc(size));
    if (size >= MIN_HUGE) addon().preferHugePages(block.bytes);
    this.#blocks.set(block.id, block);
    this.bytes += size;
    this.#tidying ??= setInterval(() => this.#drop(({ recent }) => !recent), TIDY_INTERVAL).unref();
    return block;
  }

  #drop(unwanted: (block: Block) => boolean): void {
    this.#collect();
    for (const block of this.#blocks.values()) {
      if (block.state !== 'filling' && unwanted(block)) {
        this.#blocks.delete(block.id);
        this.bytes -= block.bytes.length;
        this.#deregister(block.bytes.buffer);
        // An idle process collects nothing.
        if (block.state === 'idle') addon().discardPages(block.bytes);
      }
      block.recent = false;
    }
    for (const [size, idle] of this.#idle) {
      this.#idle.set(
        size,
        idle.filter(({ id }) => this.#blocks.has(id)),
      );
    }
    if (this.#blocks.size > 0) return;
    clearInterval(this.#tidying);
    this.#tidying = undefined;
  }
}
