// What a host in the chain must do with each MiB, with no transport: decrypt it, check its SHA-256, encrypt it for the
// next host, and write it. node test/bench/bare-relay.js FILE MIB
import { hash } from 'node:crypto';
import fs from 'node:fs';
import { addon } from '../../dist/binding/addon.js';
import { MiB } from './units.js';

const [path, mib] = process.argv.slice(2);
const [sealing, opening] = [true, false].map((seals) => new (addon().Gcm)(Buffer.alloc(32), seals));
const [plain, sealed] = [Buffer.alloc(MiB, 1), Buffer.alloc(MiB + 16)];
const fd = fs.openSync(path, 'wx');
for (let piece = 0; piece < Number(mib); piece++) {
  sealing.apply(plain, 0, sealed, 0, MiB, piece);
  if (!opening.apply(sealed, 0, plain, 0, MiB, piece)) throw new Error('A piece did not open.');
  hash('sha256', plain);
  fs.writeFileSync(fd, plain);
}
