import { constants, createHash, pbkdf2 } from 'node:crypto';
import type { Socket } from 'node:net';
import { connect, createSecureContext, createServer, type SecureContext, type TLSSocket } from 'node:tls';
import { promisify } from 'node:util';
import { RdmaError, codeOf, protocolError } from '../api/errors.js';
import type { LabelledSecret } from '../common/secret.js';
import type { Role } from '../wire/terms.js';

// TLS 1.3 with a pre-shared key, which both proves the secret and hides the control socket.

const TLS_OPTIONS = {
  minVersion: 'TLSv1.3',
  // OpenSSL ties a pre-shared key to SHA-256.
  ciphers: 'TLS_AES_128_GCM_SHA256',
  // FIPS mode allows this curve, and leaving the choice to Node 20 makes a handshake five times as slow.
  ecdhCurve: 'prime256v1',
  // Neither a certificate nor a ticket from an earlier connection may stand in for the key.
  ca: [] as string[],
  secureOptions: constants.SSL_OP_NO_TICKET,
} as const;

/** A secret in this form is taken to be random, as those that pindown makes are. */
const RANDOM_SECRET = /^[0-9a-f]{32,}$/i;
/** Whoever records a handshake can test guesses against it. This makes each cost tens of milliseconds. */
const STRETCH_ROUNDS = 100_000;
/** FIPS mode wants at least 16 bytes. */
const SALT = 'pindown pre-shared key';
const MAX_REMEMBERED = 64;

/** How a wrong key shows: at the listener, and in the alerts that OpenSSL's releases send for it. */
const WRONG_KEY = /BINDER_DOES_NOT_VERIFY|ALERT_ILLEGAL_PARAMETER|ALERT_DECRYPT_ERROR/;

/** A secret in the form that TLS takes. */
export interface SharedKey {
  readonly psk: Buffer;
  readonly source: string;
}

/** By the digest of the secret, so that a process pays for each only once. */
const stretched = new Map<string, Promise<Buffer>>();
let dialerContext: SecureContext | undefined;

function stretch(digest: Buffer): Promise<Buffer> {
  const name = digest.toString('hex');
  let key = stretched.get(name);
  if (key === undefined) {
    if (stretched.size === MAX_REMEMBERED) stretched.clear();
    stretched.set(name, (key = promisify(pbkdf2)(digest, SALT, STRETCH_ROUNDS, 32, 'sha256')));
  }
  return key;
}

/** The key that both ends derive from one secret. */
export async function keyOf(secret: LabelledSecret): Promise<SharedKey> {
  const digest = createHash('sha256').update(SALT).update(secret).digest();
  const guessable = secret.length > 0 && !RANDOM_SECRET.test(new TextDecoder().decode(secret));
  return { psk: guessable ? await stretch(digest) : digest, source: secret.source };
}

/** Turns OpenSSL's complaint about the peer's bytes into ERR_RDMA_PROTOCOL, and leaves other errors as they are. */
export function explainTlsError(error: unknown): unknown {
  const code = codeOf(error);
  return code?.startsWith('ERR_SSL_') ? protocolError(`its TLS failed with ${code}`) : error;
}

function wrongSecret({ source }: SharedKey): RdmaError {
  return new RdmaError(
    'ERR_RDMA_AUTH',
    `The two ends do not have the same secret. This end used ${source}. Give both the same one: ` +
      'copy ~/.config/pindown/secret from one host to the other, or set PINDOWN_SECRET on both.',
  );
}

/** Takes `socket` over, and calls `secured` the moment that the peer has proved the key. */
export function startTls(socket: Socket, role: Role, key: SharedKey, secured: (stream: TLSSocket) => void) {
  const { psk } = key;
  return new Promise<void>((resolve, reject) => {
    const fail = (error: Error) =>
      reject(WRONG_KEY.test(codeOf(error) ?? '') ? wrongSecret(key) : (explainTlsError(error) as Error));
    const finish = (stream: TLSSocket) => {
      // To OpenSSL, a handshake that used the key is a resumed session.
      if (stream.isSessionReused()) resolve(secured(stream));
      else reject(wrongSecret(key));
    };
    if (role === 'listener') {
      // A server for each socket, because its events do not say which socket they began with.
      createServer({ ...TLS_OPTIONS, pskCallback: () => psk }, finish)
        .on('tlsClientError', fail)
        .emit('connection', socket);
      return;
    }
    const stream = connect({
      socket,
      secureContext: (dialerContext ??= createSecureContext(TLS_OPTIONS)),
      rejectUnauthorized: true,
      pskCallback: () => ({ psk, identity: 'pindown' }),
    });
    stream.on('error', fail).once('secureConnect', () => finish(stream));
  });
}
