import { join } from 'node:path';

export const modelLibrary = join(import.meta.dirname, 'build/model.so');
export const controlAddon = join(import.meta.dirname, 'build/control.node');
