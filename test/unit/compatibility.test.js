import { ControlSocket } from '../../dist/control/control-socket.js';
import { RecordKind } from '../../dist/wire/records.js';
import { compatibilityCases } from '../compatibility/cases.js';

/** A damaged packet costs the link. */
function damageNextPacket(pair, t) {
  const { record } = ControlSocket.prototype;
  const { mock } = t.mock.method(ControlSocket.prototype, 'record', function (kind, body) {
    if (kind === RecordKind.packet) ((body[0] ^= 1), mock.restore());
    record.call(this, kind, body);
  });
}

compatibilityCases('tcp', damageNextPacket);
