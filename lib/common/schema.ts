import { protocolError } from '../api/errors.js';

// Checks JSON that a peer has sent. Unknown fields are ignored.

/** Returns the value with its type, or throws ERR_RDMA_PROTOCOL with the field's name. */
export type Check<Value> = (value: unknown, name: string) => Value;
type ValueOf<Field> = Field extends Check<infer Value> ? Value : never;
type Checked<Fields> = {
  [Key in keyof Fields as undefined extends ValueOf<Fields[Key]> ? never : Key]: ValueOf<Fields[Key]>;
} & { [Key in keyof Fields as undefined extends ValueOf<Fields[Key]> ? Key : never]?: ValueOf<Fields[Key]> };

export const MAX_TEXT = 1000;

function invalid(name: string): never {
  throw protocolError(`its ${name} is missing or out of range`);
}

export function integer(least: number, most = Number.MAX_SAFE_INTEGER): Check<number> {
  return (value, name) =>
    typeof value === 'number' && Number.isInteger(value) && value >= least && value <= most
      ? value
      : invalid(name);
}

export function oneOf<const Choice>(...choices: readonly Choice[]): Check<Choice> {
  return (value, name) => choices.find((choice) => choice === value) ?? invalid(name);
}

export function matching(pattern: RegExp): Check<string> {
  return (value, name) => (typeof value === 'string' && pattern.test(value) ? value : invalid(name));
}

/** Text that ends up in error messages, so it must not be able to drive a terminal. */
export const printableText: Check<string> = (value, name) =>
  typeof value === 'string' ? value.slice(0, MAX_TEXT).replace(/\p{C}/gu, '?') : invalid(name);

/** A field that may be left out. */
export function optional<Value>(check: Check<Value>): Check<Value | undefined> {
  return (value, name) => (value === undefined ? undefined : check(value, name));
}

export function listOf<Item>(check: Check<Item>, most: number): Check<Item[]> {
  return (value, name) =>
    Array.isArray(value) && value.length <= most ? value.map((item) => check(item, name)) : invalid(name);
}

export function shape<Fields extends Record<string, Check<unknown>>>(fields: Fields): Check<Checked<Fields>> {
  const checks = Object.entries(fields).map(([key, check]) => ({ key, check }));
  return (value, name) => {
    if (typeof value !== 'object' || value === null) invalid(name);
    const checked: Record<string, unknown> = {};
    for (const { key, check } of checks) {
      const field = check((value as Record<string, unknown>)[key], `${name}.${key}`);
      if (field !== undefined) checked[key] = field;
    }
    return checked as Checked<Fields>;
  };
}

export function parseJson(bytes: Buffer): unknown {
  try {
    return JSON.parse(bytes.toString());
  } catch {
    throw protocolError('it sent a message that is not JSON');
  }
}

/** Text of any content, cut to a length that is safe to keep. Escape it before it is shown. */
export const anyText: Check<string> = (value, name) =>
  typeof value === 'string' ? value.slice(0, MAX_TEXT) : invalid(name);

/** Any number, whole or not, within `limit` of zero. */
export function numberWithin(limit: number): Check<number> {
  return (value, name) => (typeof value === 'number' && Math.abs(value) < limit ? value : invalid(name));
}

/** Bytes, which `encodeJson` writes as base64. */
export const base64Bytes: Check<Buffer> = (value, name) =>
  typeof value === 'string' ? Buffer.from(value, 'base64') : invalid(name);

/** The JSON text of a message. Buffers among its own fields become base64. */
export function encodeJson(message: object): string {
  const fields: Record<string, unknown> = { ...message };
  for (const key in fields) {
    const value = fields[key];
    if (value instanceof Buffer) fields[key] = value.toString('base64');
  }
  return JSON.stringify(fields);
}
