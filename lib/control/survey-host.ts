import { connect } from 'node:net';
import { Adapters } from '../transport/rdma/device/adapters.js';
import { allPaths, rankPaths } from '../transport/rdma/path/paths.js';
import { byPortPair, survey, type Trial } from '../transport/rdma/path/survey.js';
import type { Transport, Offers } from '../transport/transport.js';
import { abortable } from '../common/abort.js';
import { systemClock } from '../common/clock.js';
import { Counters } from '../common/counters.js';
import { Deferred } from '../common/deferred.js';
import { RdmaError, messageOf } from '../api/errors.js';
import type { Settings } from '../api/options.js';
import { MAX_PROBES, isSetupMessage } from '../wire/messages.js';
import { shakeHands } from './connect.js';
import { ControlSocket } from './control-socket.js';
import { LinkSetup } from './link-setup.js';

/** What the two hosts offered, and how the best path of each pair of ports fared. */
export interface HostSurvey {
  readonly offers: Offers;
  readonly trials: Trial[];
}

async function surveyOver(
  control: ControlSocket,
  adapters: Adapters,
  settings: Settings,
  secret: Uint8Array,
  undo: (() => void)[],
): Promise<HostSurvey> {
  const agreement = await shakeHands(control, 'dialer', settings, secret);
  if (agreement.version < 2)
    throw new RdmaError('ERR_RDMA_CONNECT', 'Its pindown is too old to take part. Upgrade it.');
  if (agreement.peerTransport === 'tcp')
    throw new RdmaError('ERR_RDMA_CONNECT', "Its transport is 'tcp', so it offers no ports.");

  const done = new Deferred<HostSurvey>();
  const fail = (why: string) => done.reject(new RdmaError('ERR_RDMA_CONNECT', why));
  const ports = adapters.ports(control.socket.localAddress);
  const transport: Transport = {
    ports: () => ports,
    async build(negotiation, offers) {
      const { first } = byPortPair(rankPaths(allPaths(ports, offers.peer.ports, 'dialer')));
      const trials: Trial[] = [];
      for (let at = 0; at < first.length; at += MAX_PROBES)
        trials.push(...(await survey({ negotiation, offers, adapters }, first.slice(at), 'all')));
      done.resolve({ offers, trials });
      return 'the survey is over';
    },
  };
  const parts = {
    settings,
    agreement,
    clock: systemClock,
    transports: { rdma: transport, tcp: transport },
    send: control.send.bind(control),
  };
  const setup = new LinkSetup(parts, 0, 'rdma', fail);
  undo.push(() => setup.close());
  control.listener = {
    message(message) {
      if (isSetupMessage(message)) setup.messageArrived(message);
      else
        fail(
          message.type === 'abort' ? message.reason : `It sent ${message.type} in the middle of the survey.`,
        );
      control.waitForMicrotasks();
    },
    data: () => undefined,
    ended: (cause) => fail(cause === undefined ? 'It hung up.' : messageOf(cause)),
  };
  setup.build({ tries: 0, received: 0, reason: '' }).catch((error: unknown) => done.reject(error));
  return done.promise;
}

/** Tries every pair of ports between this host and a listener. It builds no link, so the listener accepts nothing. */
export async function surveyHost(
  address: { host: string; port: number },
  settings: Settings,
  secret: Uint8Array,
  signal: AbortSignal,
): Promise<HostSurvey> {
  const adapters = new Adapters(settings, new Counters());
  const control = new ControlSocket(connect(address));
  const undo: (() => void)[] = [];
  try {
    const result = await abortable(surveyOver(control, adapters, settings, secret, undo), signal);
    control.send({
      type: 'abort',
      code: 'ERR_RDMA_CONNECT',
      reason: 'it was `pindown doctor`, which only tries the paths',
      received: 0,
    });
    return result;
  } finally {
    for (const each of undo) each();
    control.close(!signal.aborted);
    adapters.close();
    await adapters.closed();
  }
}
