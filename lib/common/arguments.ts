import { constants } from 'node:buffer';
import { inspect, types } from 'node:util';

const { MAX_LENGTH } = constants;
const NO_OPTIONS = Object.freeze({});

function describe(value: unknown): string {
  return inspect(value, { depth: 0, maxArrayLength: 4, maxStringLength: 40, breakLength: Infinity });
}

export function wrongType(name: string, expected: string, value: unknown): TypeError {
  return new TypeError(`"${name}" must be ${expected}, but is ${describe(value)}.`);
}

function unknownOption(key: string, known: readonly string[]): TypeError {
  return new TypeError(`"${key}" is not an option here. The options are: ${known.join(', ')}.`);
}

/** Accepts an absent options object, and catches a misspelt option. */
export function checkOptions<Key extends string>(
  options: unknown,
  known: readonly Key[],
  name = 'options',
): Partial<Record<Key, unknown>> {
  if (options === undefined) return NO_OPTIONS;
  if (
    typeof options !== 'object' ||
    options === null ||
    Array.isArray(options) ||
    ArrayBuffer.isView(options)
  ) {
    throw wrongType(name, 'an object', options);
  }
  for (const key in options) {
    // V8 inlines `some`, where `includes` is a call for each key.
    if (!known.some((each) => each === key)) throw unknownOption(key, known);
  }
  return options;
}

/** For an object whose fields are all required, so that a misspelt one shows anyway. It may have others. */
export function checkObject(value: unknown, name: string): Record<string, unknown> {
  if (typeof value !== 'object' || value === null) throw wrongType(name, 'an object', value);
  return value as Record<string, unknown>;
}

export function checkInteger(
  value: unknown,
  name: string,
  least: number,
  most = Number.MAX_SAFE_INTEGER,
): number {
  if (typeof value !== 'number') throw wrongType(name, 'a number', value);
  if (!Number.isInteger(value) || value < least || value > most) {
    throw new RangeError(`"${name}" must be an integer from ${least} to ${most}, but is ${value}.`);
  }
  return value;
}

export function checkBoolean(value: unknown, name: string): boolean {
  if (typeof value !== 'boolean') throw wrongType(name, 'true or false', value);
  return value;
}

export function checkText(value: unknown, name: string): string {
  if (typeof value !== 'string' || value === '') throw wrongType(name, 'a string that is not empty', value);
  return value;
}

export function checkChoice<Choice extends string>(
  value: unknown,
  name: string,
  choices: readonly Choice[],
): Choice {
  const choice = choices.find((each) => each === value);
  if (choice === undefined) throw wrongType(name, `one of '${choices.join("', '")}'`, value);
  return choice;
}

/** Also throws the signal's reason if it has been aborted already. */
export function checkSignal(signal: unknown): AbortSignal | undefined {
  if (signal === undefined) return undefined;
  if (!(signal instanceof AbortSignal)) throw wrongType('signal', 'an AbortSignal', signal);
  signal.throwIfAborted();
  return signal;
}

/** Fixed-length byte views that cover `value`: more than one only past the length that a view can have. */
export function checkByteViews(value: unknown, name: string): [Uint8Array, ...Uint8Array[]] {
  const isView = ArrayBuffer.isView(value);
  if (!isView && !types.isAnyArrayBuffer(value)) {
    throw wrongType(name, 'a Buffer, typed array, DataView, ArrayBuffer or SharedArrayBuffer', value);
  }
  try {
    const { buffer, byteOffset, byteLength } = isView
      ? value
      : { buffer: value, byteOffset: 0, byteLength: value.byteLength };
    // A typed array that is out of bounds looks empty, and only its methods tell the difference.
    if (byteLength === 0 && types.isTypedArray(value)) value.at(0);
    const views: [Uint8Array, ...Uint8Array[]] = [
      new Uint8Array(buffer, byteOffset, Math.min(byteLength, MAX_LENGTH)),
    ];
    for (let at = MAX_LENGTH; at < byteLength; at += MAX_LENGTH) {
      views.push(new Uint8Array(buffer, byteOffset + at, Math.min(byteLength - at, MAX_LENGTH)));
    }
    return views;
  } catch (cause) {
    throw new TypeError(
      `"${name}" is detached, or lies outside its buffer. Pass memory that is still in place.`,
      {
        cause,
      },
    );
  }
}

/** A fixed-length byte view of `value`, or of as much of it as one view can span. */
export function checkBytes(value: unknown, name: string): Uint8Array {
  return checkByteViews(value, name)[0];
}

/** Whether the buffer can change size, which moves or discards its pages. */
export function isResizable(buffer: ArrayBufferLike): boolean {
  return 'growable' in buffer ? buffer.growable : buffer.resizable;
}
