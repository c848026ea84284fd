export { createContext } from './api/context.js';
export { devices } from './api/devices.js';
export { RdmaError, type RdmaErrorCode } from './api/errors.js';
export type {
  Abortable,
  Bytes,
  Connection,
  ConnectionStats,
  Context,
  ContextOptions,
  DeviceInfo,
  Exposure,
  Group,
  JoinOptions,
  Message,
  RdmaStream,
  RemoteBuffer,
  Reply,
  Secret,
  Server,
  Stats,
} from './api/types.js';
