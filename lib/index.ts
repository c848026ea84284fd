export { createContext } from './context.js';
export { devices } from './devices.js';
export { RdmaError, type RdmaErrorCode } from './errors.js';
export type {
  Abortable,
  Bytes,
  Connection,
  ConnectionStats,
  Context,
  ContextOptions,
  DeviceInfo,
  Exposure,
  Message,
  RdmaStream,
  RemoteBuffer,
  Reply,
  Server,
  Stats,
} from './types.js';
