import type { Connection } from '../../index.js';
import { Tasks } from '../concurrency.js';
import type { PieceBuffer } from './blocks.js';
import { FIRST_ANSWER_TAG, WINDOW, hear, tell } from './messages.js';
import { sumInBackground } from './piece.js';

// Asking for a piece, and answering. The source answers as any holder does.

/** Milliseconds between a holder's signs of life. */
export const PULSE = 500;

const NOTHING = Buffer.of();

let asks = 0;

/** Fills `into` with the peer's piece `number`, and says whether the peer had it. */
export async function ask(connection: Connection, number: number, into: Buffer): Promise<boolean> {
  const tag = FIRST_ANSWER_TAG + (asks++ % 2 ** 31);
  const answer = connection.receive({ tag, into });
  tell(connection, 'ask', { number, tag });
  return (await answer).data.length === into.length;
}

/** What a holder has. */
export interface Stock {
  /** Piece `number`, in a block that is released once it has been sent. */
  lend(number: number): Promise<{ block: PieceBuffer; length: number } | undefined>;
}

/** Answers the peer's asks until the connection ends. */
export async function supply(connection: Connection, stock: Stock): Promise<void> {
  const answers = new Tasks(WINDOW, () => connection.destroy());
  await hear(connection, 'ask', ({ number, tag }) => {
    const answer = async () => {
      const { block, length } = (await stock.lend(number)) ?? {};
      await connection
        .send(block?.bytes.subarray(0, length) ?? NOTHING, { tag })
        .finally(() => block?.release());
    };
    void answers.add(answer());
    return answers.vacancy();
  });
}

/** Tells the peer, until the connection ends, that a wait for an answer is not this host's fault. */
export function showSignsOfLife(connection: Connection): void {
  // The sign passes through the thread pool, since a hung disk blocks that and leaves the event loop running.
  const timer: NodeJS.Timeout = setTimeout(() => {
    void sumInBackground(Buffer.of(0)).then(() => {
      tell(connection, 'alive', {});
      timer.refresh();
    });
  }, PULSE).unref();
  void connection.closed.then(() => clearTimeout(timer));
}
