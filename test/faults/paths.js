import { join } from 'node:path';

export const faultLibrary = join(import.meta.dirname, 'build/faults.so');
export const testAddon = join(import.meta.dirname, 'build/test-addon.node');
export const noNetlink = join(import.meta.dirname, 'build/no-netlink');
export const fileCallFaults = join(import.meta.dirname, 'build/file-calls.so');
