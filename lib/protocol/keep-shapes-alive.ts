import { Arrival } from './arrival.js';
import { SendGroup } from './flushes.js';
import { Receive, Send } from './operations.js';
import { Source } from './bulk/source.js';
import { Transfer } from './bulk/transfer.js';
import { WatchedBytes } from '../common/watched-bytes.js';

// When a full collection finds no instance of a class, V8 forgets its shape and discards all the code that was
// compiled for it. Without these, a pause in the traffic would send the next burst through the interpreter.

const bytes = new Uint8Array(1);
const target = new WatchedBytes(bytes);

/** One of each object that is made for a message, kept for good. */
export const keptShapes = [
  new Send(new SendGroup(0), 0, new Source([bytes])),
  new Transfer(new Arrival(0, 1, 0), new Receive(0, 0, target, 0), target),
];
