import { onAbort } from '../../common/abort.js';
import { Deferred } from '../../common/deferred.js';
import { List } from '../../common/list.js';
import type { Link } from '../link.js';
import type { SessionServices } from '../session-state.js';
import { Batch, type ReadSource } from './batch.js';
import type { ReadPiece } from './piece.js';
import type { LaneListener, ReadLane } from './read-pairs.js';

/** Enough to keep the fastest link busy while a batch is verified. An aborted read waits for no more than this. */
const MAX_IN_FLIGHT = 6 * 2 ** 20;
/** Within these bounds, a batch is as large as all ahead of it. So verifying starts soon, and then takes long steps. */
const BATCH_SIZE = { least: 2 ** 19, most: 2 ** 21 };
/** An adapter gives a buffer back long before this, in ms, unless the peer or the network has stalled. */
const STALL_TIME = 2000;

/** One try at reading some pieces. */
class Pass {
  previous: Pass | undefined = undefined;
  next: Pass | undefined = undefined;
  readonly source: ReadSource;
  readonly pieces: readonly ReadPiece[];
  /** The first piece that is not wholly posted. */
  index = 0;
  batchesOut = 0;
  readonly failed: ReadPiece[] = [];
  readonly result = new Deferred<ReadPiece[]>();
  stop: { reason: unknown } | undefined = undefined;
  stopWatching: (() => void) | undefined = undefined;

  constructor(source: ReadSource, pieces: readonly ReadPiece[]) {
    this.source = source;
    this.pieces = pieces;
  }
}

/** Keeps one lane supplied with batches. Reads take turns, so that a short one is not held up by a long one. */
export class ReadPipeline implements LaneListener {
  readonly link: Link;
  state: 'joining' | 'open' | 'closed' = 'joining';
  /** Undefined if the link could not make one. */
  readonly lane: ReadLane | undefined;
  readonly #services: SessionServices;
  readonly #waiting = new List<Pass>();
  readonly #inFlight: { batch: Batch; pass: Pass }[] = [];
  #bytesInFlight = 0;
  #posted = 0;

  constructor(link: Link, services: SessionServices) {
    this.link = link;
    this.#services = services;
    this.lane = link.reads?.createLane(this);
  }

  /**
   * Resolves to the pieces that did not match, or were lost with the lane. It settles only when the adapter has let
   * go of their buffers. The pipeline is open, and there is at least one piece.
   */
  run(source: ReadSource, pieces: ReadPiece[], signal: AbortSignal | undefined): Promise<ReadPiece[]> {
    // Neighbours can share one read of the checksums.
    const pass = new Pass(
      source,
      pieces.sort((one, other) => one.offset - other.offset),
    );
    pass.stopWatching = onAbort(signal, (reason) => this.#stop(pass, reason));
    this.#waiting.add(pass);
    this.#fill();
    return pass.result.promise;
  }

  batchArrived(): void {
    const oldest = this.#inFlight.shift();
    if (oldest === undefined) return;
    const { batch, pass } = oldest;
    try {
      if (pass.stop === undefined) batch.verify(pass.failed, this.#services);
    } catch (reason) {
      this.#stop(pass, reason);
    }
    this.#retire(batch, pass);
    this.#fill();
  }

  laneClosed(): void {
    this.state = 'closed';
    for (const { batch, pass } of this.#inFlight.splice(0)) {
      batch.abandon(pass.failed);
      this.#retire(batch, pass);
    }
    for (let pass; (pass = this.#waiting.first) !== undefined;) {
      this.#waiting.remove(pass);
      for (const piece of pass.pieces.slice(pass.index)) pass.failed.push(piece);
      this.#settleIfDone(pass);
    }
  }

  #fill(): void {
    const lane = this.lane as ReadLane;
    const { slots } = lane.layout;
    for (let pass; (pass = this.#waiting.first) !== undefined;) {
      if (this.#inFlight.length === slots || this.#bytesInFlight >= MAX_IN_FLIGHT) break;
      const batch = new Batch(lane, this.#posted % slots, pass.source);
      const enough = Math.min(BATCH_SIZE.most, Math.max(BATCH_SIZE.least, this.#bytesInFlight));
      try {
        for (
          let piece;
          batch.size < enough && (piece = pass.pieces[pass.index]) !== undefined && batch.add(piece);
        )
          if (piece.length === 0) pass.index++;
      } catch (reason) {
        batch.release();
        this.#stop(pass, reason);
        continue;
      }
      // Memory is short, and a batch in flight will give some back.
      if (batch.size === 0) break;
      batch.post();
      this.#posted++;
      this.#inFlight.push({ batch, pass });
      this.#bytesInFlight += batch.size;
      pass.batchesOut++;
      this.#waiting.remove(pass);
      if (pass.index < pass.pieces.length) this.#waiting.add(pass);
    }
    lane.flush();
  }

  /** What has been posted cannot be called back, except by closing the lane, which the other reads would pay for. */
  #stop(pass: Pass, reason: unknown): void {
    if (pass.stop !== undefined) return;
    pass.stop = { reason };
    if (this.#waiting.has(pass)) this.#waiting.remove(pass);
    pass.stopWatching?.();
    pass.stopWatching = this.#services.clock.after(STALL_TIME, () => this.lane?.close());
    this.#settleIfDone(pass);
  }

  #retire(batch: Batch, pass: Pass): void {
    batch.release();
    this.#bytesInFlight -= batch.size;
    pass.batchesOut--;
    this.#settleIfDone(pass);
  }

  #settleIfDone(pass: Pass): void {
    if (pass.batchesOut > 0 || this.#waiting.has(pass)) return;
    pass.stopWatching?.();
    if (pass.stop === undefined) pass.result.resolve(pass.failed);
    else pass.result.reject(pass.stop.reason);
  }
}
