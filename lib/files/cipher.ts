import { type Cipher, type Decipher, createCipheriv, createDecipheriv, hkdfSync } from 'node:crypto';
import { RdmaError } from '../index.js';

/** Bytes that sealing adds to a message. */
export const SEAL_SIZE = 16;

/** With messages of a MiB, this keeps each key far below the amount of data at which GCM weakens. */
const MESSAGES_PER_KEY = 2 ** 16;
/** Node's ciphers allocate their output. Blocks this small are reused by malloc, where larger ones fault in new pages. */
const STEP = 16 * 1024;

function transformInPlace(cipher: Cipher | Decipher, bytes: Buffer): void {
  for (let at = 0; at < bytes.length; at += STEP) bytes.set(cipher.update(bytes.subarray(at, at + STEP)), at);
}

/**
 * AES-256-GCM for the messages of one lane, in one direction. Each lane has keys of its own, and the nonce
 * counts its messages, so one that is repeated, dropped, reordered or moved to another lane does not open.
 */
export class LaneCipher {
  readonly #secret: Buffer;
  readonly #lane: string;
  #key = Buffer.alloc(0);
  #count = 0;

  /** `secret` must be random, and serve one transfer only. */
  constructor(secret: Buffer, lane: string) {
    this.#secret = secret;
    this.#lane = lane;
  }

  /** Encrypts in place. The last SEAL_SIZE bytes of `message` are room for the seal. */
  seal(message: Buffer): void {
    const cipher = createCipheriv('aes-256-gcm', ...this.#nextKeyAndNonce());
    transformInPlace(cipher, message.subarray(0, -SEAL_SIZE));
    cipher.final();
    message.set(cipher.getAuthTag(), message.length - SEAL_SIZE);
  }

  /** Decrypts in place, and returns the part that was sealed. Throws ERR_RDMA_INTEGRITY. */
  open(message: Buffer): Buffer {
    const decipher = createDecipheriv('aes-256-gcm', ...this.#nextKeyAndNonce(), {
      authTagLength: SEAL_SIZE,
    });
    const body = message.subarray(0, -SEAL_SIZE);
    try {
      decipher.setAuthTag(message.subarray(-SEAL_SIZE));
      transformInPlace(decipher, body);
      decipher.final();
      return body;
    } catch (cause) {
      const text = 'A sealed message was altered on its way. Check the network between the two hosts.';
      throw new RdmaError('ERR_RDMA_INTEGRITY', text, { cause });
    }
  }

  #nextKeyAndNonce(): [Buffer, Buffer] {
    const count = this.#count++;
    if (count % MESSAGES_PER_KEY === 0) {
      const purpose = `pindown-files 2 ${this.#lane} ${count / MESSAGES_PER_KEY}`;
      this.#key = Buffer.from(hkdfSync('sha256', this.#secret, '', purpose, 32));
    }
    const nonce = Buffer.alloc(12);
    nonce.writeUInt32BE(count % MESSAGES_PER_KEY, 8);
    return [this.#key, nonce];
  }
}
