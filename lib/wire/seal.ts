import { createHmac, timingSafeEqual } from 'node:crypto';

const TAG_SIZE = 32;

export type Role = 'dialer' | 'listener';

/** Authenticates messages under a key that depends on the secret and on every byte of both ends' greetings. */
export class Seal {
  readonly #key: Buffer;
  readonly #role: Role;
  #sealed = 0;
  #opened = 0;

  constructor(secret: Uint8Array, greetings: readonly Buffer[], role: Role) {
    // HMAC pads a short key with zeros, so as a key, a secret of zero bytes would equal no secret at all.
    const hmac = createHmac('sha256', 'pindown');
    for (const field of [secret, ...greetings]) hmac.update(`${field.length}:`).update(field);
    this.#key = hmac.digest();
    this.#role = role;
  }

  seal(body: Buffer): Buffer {
    return Buffer.concat([this.#tag(this.#role, this.#sealed++, body), body]);
  }

  /** Gives nothing if the tag is wrong. */
  open(sealed: Buffer): Buffer | undefined {
    const body = sealed.subarray(TAG_SIZE);
    const expected = this.#tag(this.#role === 'dialer' ? 'listener' : 'dialer', this.#opened++, body);
    return sealed.length >= TAG_SIZE && timingSafeEqual(sealed.subarray(0, TAG_SIZE), expected)
      ? body
      : undefined;
  }

  /** The role and the count keep a message from being reflected, replayed or reordered. */
  #tag(role: Role, count: number, body: Buffer): Buffer {
    return createHmac('sha256', this.#key).update(`${role}:${count}:`).update(body).digest();
  }
}
