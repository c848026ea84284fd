import { AsyncResource } from 'node:async_hooks';
import { Channel } from '../wire/frames.js';
import { ByteList } from './rendezvous/byte-list.js';
import { Arrival } from './matching/inbox.js';
import { Receive } from './matching/receive.js';
import { Send } from './sending/send.js';
import { IncomingRequest, Job } from './rpc/job.js';

// When a full collection finds no instance of a class, V8 forgets its shape and discards all the code that was
// compiled for it. Without these, a pause in the traffic would send the next burst through the interpreter.

const nothing = (): void => undefined;
const data = Buffer.alloc(1);
const bytes = new ByteList([data]);
const serving = { concurrency: 1, limit: 0, handle: nothing, toViews: () => [] };

/** One of each object that is made for a message, kept for good. */
export const keptShapes = [
  new Send(Channel.messages, 0, 0, bytes),
  new Receive(Channel.messages, 0, undefined, 0, nothing, nothing),
  new Arrival(Channel.messages, 0, 1, -1, undefined, 0),
  new IncomingRequest(new Job(0, 0, serving, new AsyncResource('pindown:serve')), { tag: 0, data }),
];
