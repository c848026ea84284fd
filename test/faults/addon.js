import { createRequire } from 'node:module';
import { testAddon } from './paths.js';

export const addon = createRequire(import.meta.url)(testAddon);
