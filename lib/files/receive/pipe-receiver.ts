import type { Writable } from 'node:stream';
import { abortable } from '../../common/abort.js';
import type { Policy } from '../destination/policy.js';
import type { TransferConnection } from '../protocol/connection.js';
import { whereabouts } from './whereabouts.js';
import { FileChannel, type TransferOptions } from '../protocol/channel.js';
import { reasonOf } from '../fs/file-system.js';
import { Abandoned, IncomingContent } from './incoming.js';
import { RecordStreamReader } from '../protocol/record-streams.js';
import { ArrivalLedger } from './ledger.js';
import { readOutline } from './receiver.js';
import { Tag, type TransferRecord, outOfTurn } from '../protocol/records.js';

function write(output: Writable, bytes: Buffer): Promise<void> {
  return new Promise((resolve, reject) => {
    output.write(bytes, (cause) => {
      if (cause) reject(new Error(`Cannot write to standard output: ${reasonOf(cause)}.`, { cause }));
      else resolve();
    });
  });
}

/** Reads a listing of at most one file. */
async function readSoleFile(
  listing: RecordStreamReader,
  ledger: ArrivalLedger,
): Promise<TransferRecord<'file'> | undefined> {
  for (let file; ;) {
    const record = await listing.next();
    if (Buffer.isBuffer(record)) throw outOfTurn(record);
    if (record.kind === 'done') return file;
    if (record.kind === 'problem') ledger.hear(record);
    else if (record.kind === 'file' && !file) file = record;
    else if (record.kind !== 'omitted') throw outOfTurn(record);
  }
}

/** Passes on the file that was asked for, and says whether the sender vouched for all of it. */
async function pipeContent(
  incoming: IncomingContent,
  pass: (bytes: Buffer) => Promise<void>,
): Promise<boolean> {
  const header = await incoming.nextRecord();
  if (header.kind === 'abandoned') return false;
  if (header.kind !== 'file') throw outOfTurn(header);
  try {
    for await (const piece of incoming.content()) {
      if (!Buffer.isBuffer(piece) && piece.kind === 'keep') throw outOfTurn(piece);
      await pass(Buffer.isBuffer(piece) ? piece : Buffer.alloc(piece.length));
    }
    return true;
  } catch (error) {
    if (error instanceof Abandoned) return false;
    throw error;
  }
}

/** Receives a transfer of one file, and writes its content to `output` as it comes. */
export async function receiveToPipe(
  connection: TransferConnection,
  output: Writable,
  options: TransferOptions & { policy: Policy },
): Promise<void> {
  const channel = new FileChannel(connection, 'receiver', options);
  await channel.run(async () => {
    const listing = new RecordStreamReader(channel, Tag.listing);
    const { holds } = await readOutline(listing);
    if (holds === 'more' || holds === 'empty folder') {
      throw new Error('Only one file can go to standard output. For a folder, pipe it through tar.');
    }
    const incoming = new IncomingContent(channel, options.report);
    const ledger = new ArrivalLedger(channel, options.report, options.policy);
    await ledger.replies.write(await whereabouts(undefined));
    const file = await readSoleFile(listing, ledger);
    if (file && options.policy.options.dryRun) {
      ledger.skip(1, file.size);
      ledger.countFile(file.size, true);
    } else if (file) {
      await ledger.replies.write({ kind: 'want', fileNumber: 1 });
      const isWhole = await pipeContent(incoming, (bytes) =>
        abortable(write(output, bytes), channel.stopped),
      );
      if (isWhole) ledger.countFile(incoming.size, true);
    }
    for (let record; (record = await incoming.nextRecord()).kind !== 'done';) {
      if (record.kind !== 'problem') throw outOfTurn(record);
      ledger.hear(record);
    }
    await ledger.close();
  });
}
