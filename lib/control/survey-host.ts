import { Adapters } from '../transport/rdma/device/adapters.js';
import { allPaths, rankPaths } from '../transport/rdma/path/paths.js';
import { byPortPair, survey, type Trial } from '../transport/rdma/path/survey.js';
import type { Transport, Offers } from '../transport/transport.js';
import { abortable } from '../common/abort.js';
import { formatAddress } from '../common/address.js';
import type { LabelledSecret } from '../common/secret.js';
import { systemClock } from '../common/clock.js';
import { Counters } from '../common/counters.js';
import { Deferred } from '../common/deferred.js';
import { RdmaError, messageOf } from '../api/errors.js';
import type { Settings } from '../api/options.js';
import { MAX_PROBES, isSetupMessage } from '../wire/messages.js';
import { ControlSocket } from './control-socket.js';
import { openSocket, type Target } from './dial.js';
import { shakeHands, type Introduction } from './handshake.js';
import { LinkSetup } from './link-setup.js';
import { keyOf } from './tls.js';

/** What the two hosts offered, and how the best path of each pair of ports fared. */
export interface HostSurvey {
  readonly offers: Offers;
  readonly trials: Trial[];
}

async function surveyOver(
  control: ControlSocket,
  adapters: Adapters,
  settings: Settings,
  introduction: Introduction,
  undo: (() => void)[],
): Promise<HostSurvey> {
  const agreement = await shakeHands(control, settings, introduction);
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
  address: Target,
  settings: Settings,
  secret: LabelledSecret,
  signal: AbortSignal,
): Promise<HostSurvey> {
  const peer = formatAddress(address.host, address.port);
  const introduction = { role: 'dialer', key: await keyOf(secret), peer } as const;
  const adapters = new Adapters(settings, new Counters());
  const control = new ControlSocket(openSocket(address));
  const undo: (() => void)[] = [];
  try {
    const result = await abortable(surveyOver(control, adapters, settings, introduction, undo), signal);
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
