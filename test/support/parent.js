// The child's side of child.js. The channel holds the process open only while it waits for a message.
import { promisify } from 'node:util';
import { inbox } from './inbox.js';

const nextMessage = inbox(process);
process.channel.unref();
let waiting = 0;

export const parent = {
  /** Resolves once the message has left, so the process may then exit or be killed. */
  send: promisify(process.send.bind(process)),
  async receive() {
    waiting++;
    process.channel.ref();
    const message = await nextMessage();
    if (--waiting === 0) process.channel?.unref();
    return message;
  },
};
