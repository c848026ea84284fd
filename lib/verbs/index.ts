export { CompletionQueue } from './completion-queue.js';
export { Device } from './device.js';
export { MemoryRegion } from './memory-region.js';
export { ProtectionDomain } from './protection-domain.js';
export { QueuePair, type QueuePairOptions } from './queue-pair.js';

export type { DeviceAttributes } from '../binding/addon.js';
export type {
  AccessRight,
  Completion,
  ConnectOptions,
  Endpoint,
  ReceiveRequest,
  RemoteMemory,
  Segment,
  SendRequest,
} from './types.js';
