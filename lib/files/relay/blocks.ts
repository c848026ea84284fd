import { readBuffer } from '../fs/file-system.js';
import { PIECE_SIZE } from '../protocol/records.js';
import { WINDOW } from './messages.js';

/** Milliseconds without a block coming back, after which those that are out count as stuck. */
const STUCK_AFTER = 1000;

/** Memory for one piece, which goes back to its pool when its last user lets go. */
export class PieceBuffer {
  readonly bytes = readBuffer(PIECE_SIZE);
  readonly #onFree: (block: PieceBuffer) => void;
  #users = 0;

  constructor(onFree: (block: PieceBuffer) => void) {
    this.#onFree = onFree;
  }

  hold(): this {
    this.#users++;
    return this;
  }

  release(): void {
    if (--this.#users === 0) this.#onFree(this);
  }
}

/** A few reused blocks, which all the connections of a process share. They are handed out in the order asked. */
export class PieceBuffers {
  readonly #free: PieceBuffer[] = [];
  readonly #waiting: ((block: PieceBuffer) => void)[] = [];
  #unmade: number;
  #timer: NodeJS.Timeout | undefined;

  constructor(size: number) {
    this.#unmade = size;
  }

  take(): Promise<PieceBuffer> {
    return new Promise((resolve) => {
      this.#waiting.push(resolve);
      this.#handOut();
    });
  }

  #handOut(): void {
    while (this.#waiting.length > 0 && this.#free.length + this.#unmade > 0)
      this.#waiting.shift()?.((this.#free.pop() ?? this.#make()).hold());
    // A host that has stopped keeps the blocks that were on their way to it, and must not starve the rest.
    if (this.#waiting.length > 0) this.#timer ??= setTimeout(() => this.#grow(), STUCK_AFTER).unref();
  }

  #make(): PieceBuffer {
    this.#unmade--;
    return new PieceBuffer((block) => {
      this.#free.push(block);
      this.#noteProgress();
    });
  }

  #grow(): void {
    this.#unmade += WINDOW;
    this.#noteProgress();
  }

  #noteProgress(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#handOut();
  }
}
