import { protocolError } from '../errors.js';

export const LARGEST_JSON_MESSAGE = 16 * 1024;

export type Fields = Partial<Record<string, unknown>>;

/** Buffers among the fields travel as base64. */
export function encodeJson(fields: object): Buffer {
  const entries = Object.entries(fields).map(([key, value]: [string, unknown]) => [
    key,
    Buffer.isBuffer(value) ? value.toString('base64') : value,
  ]);
  return Buffer.from(JSON.stringify(Object.fromEntries(entries)));
}

/** The fields of a JSON object, or none if the message is anything else. */
export function decodeJson(data: Buffer): Fields {
  if (data.length > LARGEST_JSON_MESSAGE) return {};
  try {
    return { ...(JSON.parse(data.toString()) as object) };
  } catch {
    return {};
  }
}

export function integerField(fields: Fields, key: string, most = Number.MAX_SAFE_INTEGER): number {
  const value = fields[key];
  if (typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= most) return value;
  throw protocolError(`"${key}" is not an integer from 0 to ${most}`);
}

export function textField(fields: Fields, key: string): string {
  const value = fields[key];
  if (typeof value === 'string') return value;
  throw protocolError(`"${key}" is not text`);
}

export function bytesField(fields: Fields, key: string): Buffer {
  return Buffer.from(textField(fields, key), 'base64');
}

export function choiceField<Choice>(fields: Fields, key: string, choices: readonly Choice[]): Choice {
  const choice = choices.find((each) => each === fields[key]);
  if (choice === undefined) throw protocolError(`"${key}" is not one of ${choices.join(', ')}`);
  return choice;
}
