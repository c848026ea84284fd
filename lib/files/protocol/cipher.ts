import { type Cipher, type Decipher, createCipheriv, createDecipheriv, hkdfSync } from 'node:crypto';
import { addon } from '../../binding/addon.js';
import { RdmaError } from '../../index.js';

/** Bytes that sealing adds to a message. */
export const SEAL_SIZE = 16;

/** With messages of 8 MiB, this keeps each key far below the amount of data at which GCM weakens. */
const MESSAGES_PER_KEY = 2 ** 13;
/** Node's ciphers allocate their output. Blocks this small are reused by malloc, where larger ones fault in new pages. */
const STEP = 16 * 1024;

/** From this size a message is worth a trip to the thread pool, where several can be worked on at once. */
const MIN_POOLED = 64 * 1024;

const pooledCipherFor = (message: Buffer) =>
  message.length < MIN_POOLED ? undefined : addon().gcmInBackground;

function transformInPlace(cipher: Cipher | Decipher, bytes: Buffer): void {
  for (let at = 0; at < bytes.length; at += STEP) bytes.set(cipher.update(bytes.subarray(at, at + STEP)), at);
}

/** Says whether the message is authentic. */
function decrypt(message: Buffer, key: Buffer, nonce: Buffer): boolean {
  const decipher = createDecipheriv('aes-256-gcm', key, nonce, { authTagLength: SEAL_SIZE });
  try {
    decipher.setAuthTag(message.subarray(-SEAL_SIZE));
    transformInPlace(decipher, message.subarray(0, -SEAL_SIZE));
    decipher.final();
    return true;
  } catch {
    return false;
  }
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
  async seal(message: Buffer): Promise<void> {
    const [key, nonce] = this.#nextKeyAndNonce();
    const pooled = pooledCipherFor(message);
    if (pooled) {
      if (await pooled(message, key, nonce, true)) return;
      throw new Error("OpenSSL could not encrypt. Check the host's free memory and OpenSSL configuration.");
    }
    const cipher = createCipheriv('aes-256-gcm', key, nonce);
    transformInPlace(cipher, message.subarray(0, -SEAL_SIZE));
    cipher.final();
    message.set(cipher.getAuthTag(), message.length - SEAL_SIZE);
  }

  /**
   * Decrypts the lane's next message in place once it has come, and resolves to the part that was sealed.
   * Rejects with ERR_RDMA_INTEGRITY.
   */
  async open(coming: Promise<Buffer>): Promise<Buffer> {
    const [key, nonce] = this.#nextKeyAndNonce();
    const message = await coming;
    const pooled = pooledCipherFor(message);
    if (pooled ? await pooled(message, key, nonce, false) : decrypt(message, key, nonce))
      return message.subarray(0, -SEAL_SIZE);
    const text = 'A sealed message was altered on its way. Check the network between the two hosts.';
    throw new RdmaError('ERR_RDMA_INTEGRITY', text);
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
