import { checkBoolean, checkChoice, checkInteger, checkOptions, wrongType } from '../common/arguments.js';
import { MemoryRegion } from './memory-region.js';
import type { Completion } from './types.js';
import { Opcode, SendFlag, type WorkList } from '../binding/work-list.js';

/** A work request whose fields have all been read and checked. */
export interface Request {
  id: number;
  opcode: Exclude<Completion['opcode'], 'receiveWrite'>;
  ranges: { region: MemoryRegion; offset: number; length: number }[];
  signaled?: boolean;
  immediate?: number;
  remote?: Parameters<WorkList['remote']>;
}

const MAX_UINT32 = 0xffffffff;
const COMMON = ['id', 'segments', 'opcode', 'signaled'] as const;
const FIELDS = {
  send: [...COMMON, 'immediate'],
  write: [...COMMON, 'remote', 'immediate'],
  read: [...COMMON, 'remote'],
  compareAndSwap: [...COMMON, 'remote', 'compare', 'swap'],
  fetchAndAdd: [...COMMON, 'remote', 'add'],
} as const;
const OPCODES = Object.keys(FIELDS) as (keyof typeof FIELDS)[];

function checkBigInt(value: unknown, name: string, least: bigint): bigint {
  if (typeof value !== 'bigint') throw wrongType(name, 'a bigint', value);
  if (value < least || value >= 2n ** 64n) {
    throw new RangeError(`"${name}" must be from ${least} to 2n ** 64n - 1n, but is ${value}.`);
  }
  return value;
}

/** Signed or unsigned. */
function checkOperand(value: unknown, name: string): bigint {
  return checkBigInt(value, name, -(2n ** 63n));
}

function checkSegment(segment: unknown): Request['ranges'][number] {
  if (MemoryRegion.is(segment)) return { region: segment, offset: 0, length: segment.length };
  if (segment instanceof MemoryRegion)
    throw new TypeError('A segment must be a MemoryRegion itself, not a proxy or a copy of one.');
  const { region, offset = 0, length } = checkOptions(segment, ['region', 'offset', 'length'], 'segment');
  if (!MemoryRegion.is(region)) throw wrongType('region', 'a MemoryRegion', region);
  const start = checkInteger(offset, 'offset', 0);
  const size = length === undefined ? Math.max(region.length - start, 0) : checkInteger(length, 'length', 0);
  return { region, offset: start, length: size };
}

function checkRequest(opcode: Request['opcode'], id: unknown = 0, segments: unknown = []): Request {
  if (!Array.isArray(segments)) throw wrongType('segments', 'an array', segments);
  return { id: checkInteger(id, 'id', 0), opcode, ranges: Array.from(segments, checkSegment) };
}

function checkObject(value: unknown, name: string): object {
  if (typeof value !== 'object' || value === null) throw wrongType(name, 'an object', value);
  if (value instanceof MemoryRegion) {
    throw new TypeError(`"${name}" cannot be a MemoryRegion. A local region goes in { segments: [region] }.`);
  }
  return value;
}

/** Reads one argument of `postReceive`. */
export function checkReceive(value: unknown): Request {
  const { id, segments } = checkOptions(checkObject(value, 'request'), ['id', 'segments'], 'request');
  return checkRequest('receive', id, segments);
}

/** Reads one argument of `postSend`. */
export function checkSend(value: unknown): Request {
  const { opcode: given = 'send' } = checkObject(value, 'request') as { opcode?: unknown };
  const opcode = checkChoice(given, 'opcode', OPCODES);
  const fields = checkOptions(value, FIELDS[opcode], 'request');
  const { id, segments, signaled = true, immediate, remote } = fields;
  const request = checkRequest(opcode, id, segments);
  request.signaled = checkBoolean(signaled, 'signaled');
  if (immediate !== undefined) request.immediate = checkInteger(immediate, 'immediate', 0, MAX_UINT32);
  if (opcode === 'send') return request;

  const { key, address } = checkOptions(checkObject(remote, 'remote'), ['address', 'key'], 'remote');
  request.remote = [
    checkInteger(key, 'remote.key', 0, MAX_UINT32),
    checkBigInt(address, 'remote.address', 0n),
  ];
  if (opcode === 'fetchAndAdd') request.remote[2] = checkOperand(fields.add, 'add');
  if (opcode === 'compareAndSwap') {
    request.remote[2] = checkOperand(fields.compare, 'compare');
    request.remote[3] = checkOperand(fields.swap, 'swap');
  }
  return request;
}

function nativeOpcode({ opcode, immediate }: Request): number {
  if (opcode === 'receive') return 0;
  if (immediate === undefined) return Opcode[opcode];
  return opcode === 'send' ? Opcode.sendWithImmediate : Opcode.writeWithImmediate;
}

/** Adds a request to the list that the addon will post. */
export function encodeRequest(list: WorkList, workId: number, request: Request): void {
  const { ranges, signaled, immediate, remote } = request;
  // The addon ignores the inline flag wherever it does not apply.
  const inline = ranges.every(({ region }) => region.isAttached()) ? SendFlag.inline : 0;
  list.add(workId, nativeOpcode(request), inline | (signaled ? SendFlag.signaled : 0));
  if (immediate !== undefined) list.immediate(immediate);
  if (remote !== undefined) list.remote(...remote);
  for (const { region, offset, length } of ranges) list.segment(region.id, offset, length);
}
