// Lets sealed chunks pass although the model has not moved them, as an adapter would move them with no help from the
// CPU. Both ends still seal and open every byte. Only the verdicts on chunks are replaced.
import { addon } from '../../../dist/binding/addon.js';

/** Call it before making a context. */
export function passUnmovedChunks(unmovedAbove) {
  const { Gcm } = addon();
  const { apply } = Gcm.prototype;
  addon().Gcm = function (key, seals) {
    const cipher = new Gcm(key, seals);
    return {
      apply: (from, start, to, at, length, nonce) =>
        apply.call(cipher, from, start, to, at, length, nonce) || length + 16 > unmovedAbove,
    };
  };
}
