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
  Message,
  RdmaStream,
  Reply,
  Server,
  Stats,
} from './types.js';
