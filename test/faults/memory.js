// Unusual memory, and things that happen to memory behind a registration's back.
import { closeSync, fstatSync, openSync } from 'node:fs';
import { addon } from './addon.js';

export const pageSize = 4096;

function byteView(bytes) {
  return ArrayBuffer.isView(bytes)
    ? Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)
    : Buffer.from(bytes);
}

export const addressOf = (bytes) => addon.addressOf(byteView(bytes));

function wholePagesOf(bytes) {
  const offset = (pageSize - (addressOf(bytes) % pageSize)) % pageSize;
  const length = Math.floor((bytes.byteLength - offset) / pageSize) * pageSize;
  if (length <= 0) throw new RangeError('The range holds no whole page.');
  return { offset, length };
}

/**
 * Gives the whole pages within `bytes` back to the kernel, so they read as zeros while a registration
 * keeps the old ones. Returns their `{ offset, length }` within `bytes`.
 */
export function discardPages(bytes) {
  const { offset, length } = wholePagesOf(bytes);
  addon.discard(addressOf(bytes) + offset, length);
  return { offset, length };
}

/** Like `discardPages`, but the new pages have the old contents. */
export function replacePages(bytes) {
  const contents = Buffer.from(byteView(bytes));
  const span = discardPages(bytes);
  contents.copy(byteView(bytes));
  return span;
}

/** An external Buffer of zeros, from malloc. */
export const mallocBuffer = (size) => Buffer.from(addon.allocate(size));

/** An external Buffer of zeros that begins at a page boundary. */
export const mappedBuffer = (size) => Buffer.from(addon.map(size, -1));

/** A copy of `contents` in pages that cannot be written. */
export function readOnlyBuffer(contents) {
  const buffer = mappedBuffer(contents.byteLength);
  byteView(contents).copy(buffer);
  addon.makeReadOnly(addressOf(buffer), buffer.length);
  return buffer;
}

/** A shared, writable mapping of a whole file. */
export function fileBuffer(path) {
  const descriptor = openSync(path, 'r+');
  try {
    return Buffer.from(addon.map(fstatSync(descriptor).size, descriptor));
  } finally {
    closeSync(descriptor);
  }
}

/** Sets the soft RLIMIT_MEMLOCK; Infinity raises it to the hard limit. It binds only without CAP_IPC_LOCK. */
export function setMemlock(bytes) {
  addon.setMemlock(bytes === Infinity ? -1 : bytes);
}
