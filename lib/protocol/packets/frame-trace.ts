import { debuglog } from 'node:util';
import { FrameReader, type FrameListener } from '../../wire/frame-reader.js';
import { Channel, FrameType, type ProtocolFrame } from '../../wire/frames.js';
import { PacketHeader } from '../../wire/packets.js';
import type { Span } from '../../wire/span.js';

const debug = debuglog('pindown:frames');
let connections = 0;

const nameIn = (names: object, value: unknown) =>
  Object.entries(names).find(([, each]) => each === value)?.[0];

/** Prints one direction's frames. It reads them from the packets, so the code that handles them has no part in it. */
class FrameTrace implements FrameListener {
  readonly #prefix: string;
  readonly #reader: FrameReader;
  #position = 0;

  constructor(prefix: string, eagerLimit: number) {
    this.#prefix = prefix;
    this.#reader = new FrameReader(this, eagerLimit);
  }

  /** The packet's frames begin at `position` in the stream. Those that a new link replays are left out. */
  packet(packet: Span, length: number, position: number): void {
    const start = PacketHeader.size + this.#position - position;
    if (start >= length) return;
    this.#position += length - start;
    this.#reader.read(packet, start, length);
  }

  eagerArrived(channel: Channel, tag: number, id: number, size: number): void {
    this.#print('eager', { channel, tag, size, ...(id >= 0 && { id }) });
  }

  frameArrived({ type, ...fields }: ProtocolFrame): void {
    this.#print(nameIn(FrameType, type), fields);
  }

  #print(name: string | undefined, fields: object): void {
    const words = Object.entries(fields).map(
      ([key, value]) => `${key}=${key === 'channel' ? nameIn(Channel, value) : value}`,
    );
    debug([this.#prefix, name, ...words].join(' '));
  }
}

/** Gives nothing unless NODE_DEBUG names `pindown:frames`. */
export function traceFrames(eagerLimit: number): { sent: FrameTrace; received: FrameTrace } | undefined {
  if (!debug.enabled) return undefined;
  const name = `#${++connections}`;
  return {
    sent: new FrameTrace(`${name} ->`, eagerLimit),
    received: new FrameTrace(`${name} <-`, eagerLimit),
  };
}
