import { protocolError } from '../api/errors.js';
import { addon } from '../binding/addon.js';
import { ELEMENT_TYPES, REDUCTIONS } from '../binding/reduction.js';
import { GroupTag, type Links, coreOf } from './links.js';

/** From this many bytes on, the ring is the better way: it takes more steps, but sends each byte less often. */
export const MIN_RING_SIZE = 256 * 1024;

export const COLLECTIVES = ['barrier', 'broadcast', 'allGather', 'allReduce', 'close'] as const;

/** What the ranks must agree on: which call it is by count, an index into COLLECTIVES, and its arguments. */
export type Signature = readonly [
  number: number,
  collective: number,
  bytes: number,
  rootOrType: number,
  reduction: number,
];
const HEADER_CELLS = 5;
const HEADER = 8 * HEADER_CELLS;
const SEND_OPTIONS = { tag: GroupTag.doubling };
const ignore = () => undefined;

/** A call as its program wrote it, more or less. */
export function describeCall([
  ,
  collective = -1,
  bytes = 0,
  detail = 0,
  reduction = 0,
]: Iterable<number>): string {
  const name = COLLECTIVES[collective];
  const type = ELEMENT_TYPES[detail];
  if (name === 'broadcast') return `broadcast(${bytes} bytes, { root: ${detail} })`;
  if (name !== 'allReduce' || type === undefined) return `${name}()`;
  return `allReduce(${type.name}(${bytes / type.BYTES_PER_ELEMENT}), { op: '${REDUCTIONS[reduction]}' })`;
}

/** A header, and room for a payload. */
class Envelope {
  readonly bytes = new Uint8Array(HEADER + MIN_RING_SIZE);
  readonly header = new Float64Array(this.bytes.buffer, 0, HEADER_CELLS);
  #sized = this.bytes;

  /** With `length` bytes of payload. Calls tend to repeat, so the view is kept. */
  message(length: number): Uint8Array {
    if (this.#sized.length !== HEADER + length) this.#sized = this.bytes.subarray(0, HEADER + length);
    return this.#sized;
  }

  payload(length: number): Uint8Array {
    return this.bytes.subarray(HEADER, HEADER + length);
  }
}

/**
 * Recursive doubling: in each step a rank swaps all that it has with the rank that differs from it in one bit. Every
 * collective begins with it, and every message has the call's signature. So no rank finishes a call until all have made
 * the same one, and the steps fit together even when the calls do not.
 */
export class Doubling {
  readonly #links: Links;
  readonly #own = new Envelope();
  readonly #other = new Envelope();
  readonly #receiveOptions = { tag: GroupTag.doubling, into: this.#other.bytes };

  constructor(links: Links) {
    this.#links = links;
  }

  /**
   * Reduces the `data` of the ranks that give it, by the addon's `type` and `reduction`, into the `data` of those that
   * take it. Where only one gives, that is a broadcast.
   */
  async run(
    signature: Signature,
    data?: Uint8Array,
    role: 'gives' | 'takes' | 'both' = 'both',
    type = 0,
    reduction = 0,
  ): Promise<void> {
    const links = this.#links;
    const { rank, size } = links;
    const own = this.#own;
    const other = this.#other;
    const full = data?.length ?? 0;
    const core = coreOf(size);
    let held = role === 'takes' ? 0 : full;
    for (let cell = 0; cell < HEADER_CELLS; cell++) own.header[cell] = signature[cell] as number;
    if (data !== undefined && held > 0) own.bytes.set(data, HEADER);

    // A rank beyond the greatest power of two hands its part to one below, and gets the result back.
    const folded = rank ^ core;
    const isExtra = rank >= core;
    for (let bit = folded < size ? 0 : 1; bit < (isExtra ? 1 : core); bit = 2 * bit || 1) {
      const partner = bit === 0 ? folded : rank ^ bit;
      const link = links.to(partner);
      const sent = bit > 0 || isExtra ? link.send(own.message(held), SEND_OPTIONS) : undefined;
      const received = link.receive(this.#receiveOptions);
      // `Promise.all` would be a good part of a barrier's time.
      received.catch(ignore);
      await sent;
      const arrived = (await received).data.length - HEADER;
      if (arrived >= 0) this.#compare(partner);
      if (arrived !== 0 && arrived !== full) throw protocolError('it sent a wrong number of bytes');
      if (arrived === 0) continue;
      if (held === 0 || isExtra) own.bytes.set(other.payload(full), HEADER);
      else addon().reduce(own.payload(full), other.payload(full), type, reduction);
      held = full;
    }
    if (folded < size && !isExtra) await links.to(folded).send(own.message(held), SEND_OPTIONS);
    if (held !== full) throw protocolError('it left the data out');
    if (role !== 'gives') data?.set(own.payload(full));
  }

  #compare(partner: number): void {
    const own = this.#own.header;
    const other = this.#other.header;
    let cell = 0;
    while (cell < HEADER_CELLS && own[cell] === other[cell]) cell++;
    if (cell === HEADER_CELLS) return;
    const links = this.#links;
    const describe = (rank: number, header: Float64Array) =>
      `call ${header[0]} of ${links.nameOf(rank)} is ${describeCall(header)}`;
    throw links.fail({
      code: 'ERR_RDMA_MISMATCH',
      clause: `${describe(links.rank, own)}, but ${describe(partner, other)}. All ranks must make the same calls in the same order.`,
    });
  }
}
