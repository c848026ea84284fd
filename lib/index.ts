export { createContext } from './context.js';
export { devices } from './devices.js';
export { RdmaError, type RdmaErrorCode } from './errors.js';
export type {
  Abortable,
  Bytes,
  Connection,
  Context,
  ContextOptions,
  DeviceInfo,
  Message,
  RdmaStream,
  Server,
  Stats,
} from './types.js';
