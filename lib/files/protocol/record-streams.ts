import { addon } from '../../binding/addon.js';
import { encodeJson, integer, parseJson } from '../../common/schema.js';
import { protocolError } from '../../api/errors.js';
import type { FileChannel } from './channel.js';
import { readBuffer } from '../fs/file-system.js';
import { MAX_CONTENT, Tag, type TransferRecord, checkRecord } from './records.js';

// A record stream carries records and content in order, in one direction. Each of its messages is a batch:
// content, then a JSON array of records, then that array's length. The names and facts of a `files` record are
// among the content, since turning them into text would cost as much as the `stat` calls that they came from.

/** Messages in flight on a stream. */
const BUFFERS = 3;
/** Room for records in a message. It holds the longest one, and is small enough to go without a rendezvous. */
const RECORD_SPACE = 32 * 1024;
const LENGTH_SIZE = 4;

const checkLength = integer(0, MAX_CONTENT);
const capacityOf = (tag: number) => RECORD_SPACE + (tag === Tag.content ? MAX_CONTENT : 0);

function allocate(capacity: number): Buffer {
  const buffer = readBuffer(capacity);
  // Fewer pages are quicker to register, and to copy to and from.
  if (buffer.length > MAX_CONTENT) addon().preferHugePages(buffer);
  return buffer;
}

/** What a record stream carries: a record, or some content. */
export type RecordStreamItem = TransferRecord | Buffer;

/** An item's text, and its part of the content. */
function encode(item: RecordStreamItem): [record: string, content?: Buffer] {
  if (Buffer.isBuffer(item)) return [JSON.stringify({ kind: 'data', length: item.length }), item];
  if (item.kind !== 'files') return [encodeJson(item)];
  const { kind, names, facts } = item;
  return [JSON.stringify({ kind, names: names.length, facts: facts.length }), Buffer.concat([names, facts])];
}

/** Sends from a few reused buffers, so that the disk runs while the network does. */
export class RecordStreamWriter {
  /** The size of its messages so far. */
  bytesSent = 0;
  readonly #channel: FileChannel;
  readonly #tag: number;
  /** Messages without content take small buffers, so that a stream of only such ones needs no large one. */
  readonly #free = { small: [] as Buffer[], large: [] as Buffer[] };
  readonly #inFlight = new Set<Promise<void>>();
  readonly #lent = new WeakMap<ArrayBufferLike, Buffer>();
  /** Set once the batch has content. */
  #buffer: Buffer | undefined;
  #contentSize = 0;
  #records: string[] = [];
  #recordsSize = 0;
  #pendingFlush: NodeJS.Immediate | undefined;

  constructor(channel: FileChannel, tag: number) {
    this.#channel = channel;
    this.#tag = tag;
  }

  /**
   * Copies `item` at once, and resolves when there is room for more. A batch leaves when it is full or the
   * event loop turns, so nothing ever waits for one to fill.
   */
  async write(item: RecordStreamItem): Promise<void> {
    this.#channel.stopped.throwIfAborted();
    this.#addToBatch(item);
    while (this.#inFlight.size >= BUFFERS) await Promise.race(this.#inFlight);
  }

  /** Room for a message's content. If the start of it is then written, that is not copied, and the room is given up. */
  lend(): Buffer {
    const buffer = this.#takeBuffer(true);
    this.#lent.set(buffer.buffer, buffer);
    return buffer.subarray(0, MAX_CONTENT);
  }

  /** Sends what has been written, and resolves once the connection has taken it. */
  async finish(): Promise<void> {
    this.#flush();
    await Promise.all(this.#inFlight);
    this.#channel.stopped.throwIfAborted();
  }

  #addToBatch(item: RecordStreamItem): void {
    const [record, content] = encode(item);
    const recordSize = Buffer.byteLength(record) + 1;
    const size = this.#contentSize + this.#recordsSize + recordSize + (content?.length ?? 0);
    const lent = content && this.#lent.get(content.buffer);
    const capacity = content || this.#buffer ? capacityOf(this.#tag) : RECORD_SPACE;
    if (lent || size + 1 + LENGTH_SIZE > capacity) this.#flush();
    if (lent) this.#lent.delete((this.#buffer = lent).buffer);
    else content?.copy((this.#buffer ??= this.#takeBuffer(this.#tag === Tag.content)), this.#contentSize);
    this.#contentSize += content?.length ?? 0;
    this.#records.push(record);
    this.#recordsSize += recordSize;
    this.#pendingFlush ??= setImmediate(() => this.#flush());
  }

  #flush(): void {
    clearImmediate(this.#pendingFlush);
    this.#pendingFlush = undefined;
    if (this.#records.length === 0 || this.#channel.stopped.aborted) return;
    const buffer = this.#buffer ?? this.#takeBuffer(false);
    const recordsSize = buffer.write(`[${this.#records.join()}]`, this.#contentSize);
    const end = buffer.writeUInt32LE(recordsSize, this.#contentSize + recordsSize);
    this.#send(buffer, end);
    this.#buffer = undefined;
    this.#records = [];
    this.#contentSize = this.#recordsSize = 0;
  }

  #takeBuffer(isLarge: boolean): Buffer {
    return (
      this.#free[isLarge ? 'large' : 'small'].pop() ??
      allocate(isLarge ? capacityOf(Tag.content) : RECORD_SPACE)
    );
  }

  #send(buffer: Buffer, length: number): void {
    this.bytesSent += length;
    const sent: Promise<void> = this.#channel.connection
      .send(buffer.subarray(0, length), { tag: this.#tag })
      .catch((error: unknown) => this.#channel.stop(error))
      .then(() => {
        this.#inFlight.delete(sent);
        this.#free[buffer.length > RECORD_SPACE ? 'large' : 'small'].push(buffer);
      });
    this.#inFlight.add(sent);
  }
}

function unpackBatch(batch: Buffer): RecordStreamItem[] {
  const recordsEnd = batch.length - LENGTH_SIZE;
  const contentEnd = recordsEnd < 0 ? -1 : recordsEnd - batch.readUInt32LE(recordsEnd);
  const records = contentEnd < 0 ? undefined : parseJson(batch.subarray(contentEnd, recordsEnd));
  if (!Array.isArray(records)) throw protocolError('a message is not a batch of records');
  let position = 0;
  const take = (length: unknown) => batch.subarray(position, (position += checkLength(length, 'length')));
  const items = records.map((value: { kind?: unknown; names?: unknown; facts?: unknown } | null) => {
    const record = checkRecord(
      value?.kind === 'files' ? { kind: 'files', names: take(value.names), facts: take(value.facts) } : value,
    );
    return record.kind === 'data' ? take(record.length) : record;
  });
  if (position !== contentEnd) throw protocolError('a batch does not hold the content that it lists');
  return items;
}

/** Keeps receives posted into a ring of buffers, so that the network runs while the disk does. */
export class RecordStreamReader {
  readonly #channel: FileChannel;
  readonly #tag: number;
  readonly #posted: { into: Buffer; message: Promise<Buffer> }[] = [];
  #lent: Buffer;
  #items: RecordStreamItem[] = [];
  #taken = 0;

  constructor(channel: FileChannel, tag: number) {
    this.#channel = channel;
    this.#tag = tag;
    this.#lent = allocate(capacityOf(tag));
    while (this.#posted.length < BUFFERS - 1) this.#post(allocate(capacityOf(tag)));
  }

  /** The next item in the order sent. Content, and the bytes of a `files` record, are valid until the next call. */
  async next(): Promise<RecordStreamItem> {
    for (;;) {
      this.#channel.stopped.throwIfAborted();
      const item = this.#items[this.#taken++];
      if (item) return item;
      const newest = this.#post(this.#lent);
      const { into, message } = this.#posted.shift() ?? newest;
      this.#lent = into;
      this.#items = unpackBatch(await message);
      this.#taken = 0;
    }
  }

  /** What `next` would give, if that has come with the last item. */
  peek(): RecordStreamItem | undefined {
    return this.#items[this.#taken];
  }

  #post(into: Buffer) {
    const message = this.#channel.connection.receive({ tag: this.#tag, into }).then(({ data }) => data);
    // Receives that are still posted at the end reject, and nobody takes them.
    message.catch(() => undefined);
    const posted = { into, message };
    this.#posted.push(posted);
    return posted;
  }
}
