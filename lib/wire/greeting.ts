import { RdmaError, protocolError } from '../api/errors.js';
import { RELEASE, isOlder } from '../common/release.js';
import { matching, oneOf, optional, parseJson, shape } from '../common/schema.js';
import { RECORD_HEADER_SIZE, RecordKind, recordHeader } from './records.js';

// The first words of each end, and the only ones in clear. Their form never changes, so that any two releases can
// name each other.

const MAGIC = Buffer.from('pindown\n', 'latin1');
const BODY_START = MAGIC.length + RECORD_HEADER_SIZE;
const MAX_BODY = 4096;
/** The one release whose greeting does not name it. Given `versions` above its own, it tells its user to upgrade. */
const FIRST_RELEASE = '0.1.0';

const checkGreeting = shape({
  type: oneOf('versions'),
  release: optional(matching(/^\d{1,9}\.\d{1,9}\.\d{1,9}[\w.+-]{0,64}$/)),
});

/** The greeting of this release. */
export function greeting(): Buffer {
  const body = Buffer.from(JSON.stringify({ type: 'versions', versions: [3], release: RELEASE }));
  return Buffer.concat([MAGIC, recordHeader(RecordKind.message, body.length), body]);
}

/** The release that the peer's first bytes name, or nothing if more must come. Throws ERR_RDMA_PROTOCOL. */
export function parseGreeting(bytes: Buffer): string | undefined {
  if (!bytes.subarray(0, MAGIC.length).equals(MAGIC.subarray(0, bytes.length))) {
    const beginning = JSON.stringify(bytes.toString('latin1', 0, 24)).replace(/\p{C}/gu, '?');
    throw protocolError(`it speaks something else, beginning ${beginning}`);
  }
  if (bytes.length < BODY_START) return undefined;
  const length = bytes.readUIntLE(MAGIC.length + 1, 3);
  if (bytes[MAGIC.length] !== RecordKind.message || length > MAX_BODY)
    throw protocolError('it did not begin with a greeting');
  if (bytes.length < BODY_START + length) return undefined;
  if (bytes.length > BODY_START + length) throw protocolError('it did not wait after its greeting');
  return checkGreeting(parseJson(bytes.subarray(BODY_START)), 'greeting').release ?? FIRST_RELEASE;
}

/** Throws ERR_RDMA_PROTOCOL unless the peer runs this very release. */
export function checkRelease(release: string): void {
  if (release === RELEASE) return;
  const older = isOlder(release, RELEASE) ? "The peer's" : "This end's";
  throw new RdmaError(
    'ERR_RDMA_PROTOCOL',
    `The peer runs pindown ${release}, and this end ${RELEASE}. ${older} is older. Install the same release at both ends.`,
  );
}
