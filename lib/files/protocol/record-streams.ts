import { addon } from '../../binding/addon.js';
import { encodeJson, parseJson } from '../../common/schema.js';
import { protocolError } from '../../api/errors.js';
import type { Message } from '../../index.js';
import type { FileChannel } from './channel.js';
import { type LaneCipher, SEAL_SIZE } from './cipher.js';
import { readBuffer } from '../fs/file-system.js';
import { MAX_CONTENT, PIECE_SIZE, Tag, type TransferRecord, checkRecord } from './records.js';

// A lane is an ordered stream of records and content in one direction. In version 1 each is a message. In
// version 2 a message is a batch: content, then a JSON array of records, then that array's length.

/** Messages in flight on a lane. */
const BUFFERS = 3;
/** Room for records in a message. It holds the longest one, and is small enough to go without a rendezvous. */
const RECORD_SPACE = 32 * 1024;
const LENGTH_SIZE = 4;

/** The most content in one message, in this version of the file protocol. */
export const maxContent = (version: number) => (version === 1 ? PIECE_SIZE : MAX_CONTENT);

const capacityOf = ({ version }: FileChannel, tag: number) =>
  RECORD_SPACE + (tag === Tag.content ? maxContent(version) : 0);

function allocate(channel: FileChannel, tag: number): Buffer {
  const buffer = readBuffer(capacityOf(channel, tag));
  // Fewer pages are quicker to register, and to copy to and from.
  if (buffer.length > MAX_CONTENT) addon().preferHugePages(buffer);
  return buffer;
}

/** What a lane carries: a record, or some content. */
export type RecordStreamItem = TransferRecord | Buffer;

/** Sends from a few reused buffers, so that the disk runs while the network does. */
export class RecordStreamWriter {
  /** The size of its messages so far. */
  bytesSent = 0;
  readonly #channel: FileChannel;
  readonly #tag: number;
  readonly #cipher: LaneCipher | undefined;
  readonly #free: Buffer[] = [];
  readonly #inFlight = new Set<Promise<void>>();
  readonly #lent = new WeakMap<ArrayBufferLike, Buffer>();
  #lastPosted: Promise<{ taken: Promise<void> }> | undefined;
  #buffer: Buffer | undefined;
  #contentSize = 0;
  #records: string[] = [];
  #recordsSize = 0;
  #pendingFlush: NodeJS.Immediate | undefined;

  constructor(channel: FileChannel, tag: number) {
    this.#channel = channel;
    this.#tag = tag;
    this.#cipher = channel.cipherFor('outgoing', tag);
  }

  /**
   * Copies `item` at once, and resolves when there is room for more. A batch leaves when it is full or the
   * event loop turns, so nothing ever waits for one to fill.
   */
  async write(item: RecordStreamItem): Promise<void> {
    this.#channel.stopped.throwIfAborted();
    if (this.#channel.version === 1) this.#sendAlone(item);
    else this.#addToBatch(item);
    while (this.#inFlight.size >= BUFFERS) await Promise.race(this.#inFlight);
  }

  /** Room for a message's content. If the start of it is then written, that is not copied, and the room is given up. */
  lend(): Buffer {
    const buffer = this.#takeBuffer();
    this.#lent.set(buffer.buffer, buffer);
    return buffer.subarray(0, MAX_CONTENT);
  }

  /** Sends what has been written, and resolves once the connection has taken it. */
  async finish(): Promise<void> {
    this.#flush();
    await Promise.all(this.#inFlight);
    this.#channel.stopped.throwIfAborted();
  }

  #sendAlone(item: RecordStreamItem): void {
    const buffer = this.#takeBuffer();
    if (Buffer.isBuffer(item)) this.#send(buffer, item.copy(buffer), Tag.content);
    else this.#send(buffer, buffer.write(encodeJson(item)), Tag.record);
  }

  #addToBatch(item: RecordStreamItem): void {
    const content = Buffer.isBuffer(item) ? item : undefined;
    const record = encodeJson(content ? { kind: 'data', length: content.length } : item);
    const recordSize = Buffer.byteLength(record) + 1;
    const size = this.#contentSize + this.#recordsSize + recordSize + (content?.length ?? 0);
    const lent = content && this.#lent.get(content.buffer);
    if (lent || size + 1 + LENGTH_SIZE + SEAL_SIZE > capacityOf(this.#channel, this.#tag)) this.#flush();
    this.#buffer = lent ?? this.#buffer ?? this.#takeBuffer();
    if (lent) this.#lent.delete(lent.buffer);
    else content?.copy(this.#buffer, this.#contentSize);
    this.#contentSize += content?.length ?? 0;
    this.#records.push(record);
    this.#recordsSize += recordSize;
    this.#pendingFlush ??= setImmediate(() => this.#flush());
  }

  #flush(): void {
    clearImmediate(this.#pendingFlush);
    this.#pendingFlush = undefined;
    const buffer = this.#buffer;
    if (!buffer || this.#channel.stopped.aborted) return;
    const recordsSize = buffer.write(`[${this.#records.join()}]`, this.#contentSize);
    const end = buffer.writeUInt32LE(recordsSize, this.#contentSize + recordsSize);
    this.#send(buffer, this.#cipher ? end + SEAL_SIZE : end, this.#tag);
    this.#buffer = undefined;
    this.#records = [];
    this.#contentSize = this.#recordsSize = 0;
  }

  #takeBuffer(): Buffer {
    return this.#free.pop() ?? allocate(this.#channel, this.#tag);
  }

  #send(buffer: Buffer, length: number, tag: number): void {
    const message = buffer.subarray(0, length);
    this.bytesSent += length;
    const post = () => ({ taken: this.#channel.connection.send(message, { tag }) });
    // Several are sealed at once, but they leave in order.
    this.#lastPosted = this.#cipher
      ? Promise.all([this.#cipher.seal(message), this.#lastPosted]).then(post)
      : Promise.resolve(post());
    const sent: Promise<void> = this.#lastPosted
      .then(({ taken }) => taken)
      .catch((error: unknown) => this.#channel.stop(error))
      .then(() => {
        this.#inFlight.delete(sent);
        this.#free.push(buffer);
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
  const items = records.map(checkRecord).map((record) => {
    return record.kind === 'data' ? batch.subarray(position, (position += record.length)) : record;
  });
  if (position !== contentEnd) throw protocolError('a batch does not hold the content that it lists');
  return items;
}

/** Keeps receives posted into a ring of buffers, so that the network runs while the disk does. */
export class RecordStreamReader {
  readonly #channel: FileChannel;
  /** Unset in version 1, which has one lane each way, and tells content from records by the tag. */
  readonly #tag: number | undefined;
  readonly #cipher: LaneCipher | undefined;
  readonly #posted: { into: Buffer; message: Promise<Message> }[] = [];
  #lent: Buffer;
  #items: RecordStreamItem[] = [];
  #taken = 0;

  constructor(channel: FileChannel, tag: number) {
    this.#channel = channel;
    this.#tag = channel.version === 1 ? undefined : tag;
    this.#cipher = channel.cipherFor('incoming', tag);
    this.#lent = allocate(channel, tag);
    while (this.#posted.length < BUFFERS - 1) this.#post(allocate(channel, tag));
  }

  /** The next item in the order sent. Content is valid until the next call. */
  async next(): Promise<RecordStreamItem> {
    for (;;) {
      this.#channel.stopped.throwIfAborted();
      const item = this.#items[this.#taken++];
      if (item) return item;
      const newest = this.#post(this.#lent);
      const { into, message } = this.#posted.shift() ?? newest;
      this.#lent = into;
      const { tag, data } = await message;
      if (this.#channel.version > 1) this.#items = unpackBatch(data);
      else this.#items = [tag === Tag.content ? data : checkRecord(parseJson(data))];
      this.#taken = 0;
    }
  }

  #post(into: Buffer) {
    const arrival = this.#channel.connection.receive({ tag: this.#tag, into });
    // Each is opened as it comes, while an earlier one is being written.
    const opened = this.#cipher?.open(arrival.then(({ data }) => data));
    const message = opened?.then((data) => ({ tag: this.#tag ?? 0, data })) ?? arrival;
    // Receives that are still posted at the end reject, and nobody takes them.
    message.catch(() => undefined);
    const posted = { into, message };
    this.#posted.push(posted);
    return posted;
  }
}
