/** Up to this length, a loop costs less than the view that `set` needs. */
const SHORT = 32;

/** Copies `length` bytes, which the caller knows to be there. */
export function copyBytes(
  source: Uint8Array,
  start: number,
  target: Uint8Array,
  at: number,
  length: number,
): void {
  if (length > SHORT) target.set(new Uint8Array(source.buffer, source.byteOffset + start, length), at);
  else for (let index = 0; index < length; index++) target[at + index] = source[start + index] ?? 0;
}
