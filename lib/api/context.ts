import type { Socket } from 'node:net';
import { abortable, onAbort } from '../common/abort.js';
import {
  checkBoolean,
  checkByteViews,
  checkBytes,
  checkInteger,
  checkOptions,
  checkSignal,
  checkText,
  isResizable,
} from '../common/arguments.js';
import { SessionConnection } from './connection.js';
import { Counters } from '../common/counters.js';
import { RdmaError, codeOf } from './errors.js';
import { Exposures } from './exposures.js';
import { Groups } from './group.js';
import { Adapters } from '../transport/rdma/device/adapters.js';
import { RdmaTransport } from '../transport/rdma/rdma-transport.js';
import { systemClock } from '../common/clock.js';
import { formatAddress } from '../common/address.js';
import { checkSecret } from '../common/secret.js';
import { PendingConnection } from '../control/connect.js';
import { dial } from '../control/dial.js';
import type { Introduction } from '../control/handshake.js';
import { Liveness } from '../control/liveness.js';
import { Peer, type ContextServices } from '../control/peer.js';
import { keyOf } from '../control/tls.js';
import { Suspension } from '../control/suspension.js';
import type { DeviceMemory } from '../memory/device-memory.js';
import { EarlyIntake } from '../protocol/matching/early-intake.js';
import { ReceivePool } from '../memory/receive-pool.js';
import { ChunkHasher } from '../protocol/rendezvous/hasher.js';
import { ListeningServer } from './server.js';
import { MAX_TIMEOUT, readSettings, type Settings } from './options.js';
import { readStats } from './stats.js';
import type { Connection, Context, ContextOptions, Exposure, Group, Server, Stats } from './types.js';
import { addon } from '../binding/addon.js';

const CONNECT_TIMEOUT = 10_000;
const SUSPEND_TIMEOUT = 600_000;

function contextClosed(): RdmaError {
  return new RdmaError('ERR_RDMA_CLOSED', 'The context is closed. Create a new one.');
}

class OwningContext implements Context {
  readonly #settings: Settings;
  readonly #counters = new Counters();
  readonly #adapters: Adapters;
  readonly #suspension: Suspension;
  readonly #servers = new Set<ListeningServer>();
  readonly #pending = new Set<PendingConnection>();
  readonly #peers = new Set<Peer>();
  readonly #services: ContextServices;
  readonly #receivePool = new ReceivePool((buffer) => {
    for (const { cache } of this.#adapters.memories) cache.invalidate(buffer);
  });
  readonly #groups: Groups;
  readonly #exposures = new Exposures(async (exposed) => {
    // With several devices, each registers it when its first reader comes.
    if (this.#settings.transport !== 'tcp' && !this.#settings.encrypt && !this.#suspension.resumed)
      await this.#adapters.only()?.exposureDomain()?.memory.keysOf(exposed);
  });
  readonly #warned = new Set<string>();
  /** Ends the connects that are between two tries. */
  readonly #dialling = new AbortController();
  #closing: Promise<void> | undefined;

  constructor(options: unknown) {
    const settings = (this.#settings = readSettings(options));
    this.#adapters = new Adapters(settings, this.#counters);
    this.#suspension = new Suspension(this.#peers, this.#adapters);
    this.#groups = new Groups(this, () => new OwningContext({ transport: 'tcp' }), settings.maxMessageSize);
    this.#services = {
      settings,
      counters: this.#counters,
      clock: systemClock,
      blocks: this.#receivePool,
      hasher: new ChunkHasher(addon, settings.checksumThreads),
      intake: new EarlyIntake(systemClock, settings.maxMessageSize),
      warn: (text) => this.#warnOnce(text, text, 'PINDOWN_STALLED'),
      get platform() {
        return addon();
      },
      rdmaTransport: ({ socket }, rebuild) => new RdmaTransport(this.#adapters, socket, rebuild),
      liveness: ({ socket }, { peerTimeout }) =>
        new Liveness(socket, Math.min(settings.peerTimeout, peerTimeout)),
      fellBack: (reason) =>
        this.#warnOnce('fallback', `pindown is using TCP instead of RDMA: ${reason}`, 'PINDOWN_TCP_FALLBACK'),
    };
  }

  async listen(options: unknown): Promise<Server> {
    const checked = checkOptions(options, ['host', 'port', 'secret']);
    const host = checked.host === undefined ? undefined : checkText(checked.host, 'host');
    const port = checkInteger(checked.port, 'port', 0, 65535);
    const key = await keyOf(checkSecret(checked.secret));
    while (this.#suspension.resumed) await this.#suspension.resumed;
    this.#checkUsable();
    const server = new ListeningServer(
      (socket, obstacle) => {
        const peer = formatAddress(socket.remoteAddress ?? '', socket.remotePort ?? 0);
        return this.#open(socket, { role: 'listener', key, peer, obstacle });
      },
      this.#exposures,
      () => this.#servers.delete(server),
    );
    await server.listen(host, port);
    this.#servers.add(server);
    if (this.#closing === undefined) return server;
    await server.close();
    throw contextClosed();
  }

  async connect(options: unknown): Promise<Connection> {
    const checked = checkOptions(options, [
      'host',
      'port',
      'secret',
      'timeout',
      'retry',
      'allowReads',
      'signal',
    ]);
    const host = checkText(checked.host, 'host');
    const port = checkInteger(checked.port, 'port', 1, 65535);
    const retry = checkBoolean(checked.retry ?? false, 'retry');
    const timeout =
      checked.timeout === undefined
        ? CONNECT_TIMEOUT
        : checkInteger(checked.timeout, 'timeout', 1, MAX_TIMEOUT);
    const allowReads = checkBoolean(checked.allowReads ?? false, 'allowReads');
    const signal = checkSignal(checked.signal);
    const key = await keyOf(checkSecret(checked.secret));
    signal?.throwIfAborted();
    while (this.#suspension.resumed) await abortable(this.#suspension.resumed, signal);
    this.#checkUsable();
    const open = (socket: Socket) =>
      this.#open(socket, { role: 'dialer', key, peer: formatAddress(host, port) });
    const connection = new SessionConnection(
      await dial({ host, port }, { timeout, retry, signal, closing: this.#dialling.signal }, open),
    );
    return SessionConnection.share(connection, allowReads ? this.#exposures : undefined);
  }

  async join(options?: unknown): Promise<Group> {
    this.#checkOpen();
    return this.#groups.join(options);
  }

  async pin(bytes: unknown): Promise<Disposable> {
    const views = checkByteViews(bytes, 'bytes');
    if (isResizable(views[0].buffer)) {
      throw new TypeError(
        '"bytes" is resizable, so its pages can change and it is always copied. Pin a buffer of fixed length.',
      );
    }
    this.#adapters.budget.refresh();
    this.#memoriesToPin();
    return this.#adapters.pins.pin(views, () => this.#memoriesToPin());
  }

  async expose(name: unknown, bytes: unknown, options?: unknown): Promise<Exposure> {
    this.#checkOpen();
    const exposure = await this.#exposures.expose(name, bytes, options);
    this.#checkOpen();
    return exposure;
  }

  evict(bytes?: unknown): void {
    const buffer = bytes === undefined ? undefined : checkBytes(bytes, 'bytes').buffer;
    for (const { cache, pool } of this.#adapters.memories) {
      cache.evict(buffer);
      if (buffer === undefined) pool.empty();
    }
  }

  async suspend(options?: unknown): Promise<void> {
    const { timeout = SUSPEND_TIMEOUT, signal } = checkOptions(options, ['timeout', 'signal']);
    const checked = [checkInteger(timeout, 'timeout', 1, MAX_TIMEOUT), checkSignal(signal)] as const;
    this.#checkOpen();
    await this.#suspension.suspend(...checked);
  }

  async resume(): Promise<void> {
    this.#checkOpen();
    await this.#suspension.resume();
  }

  stats(): Stats {
    return readStats(this.#counters, this.#adapters);
  }

  async close(options?: unknown): Promise<void> {
    const { drain = false, signal } = checkOptions(options, ['drain', 'signal']);
    const drains = checkBoolean(drain, 'drain');
    if (signal instanceof AbortSignal && signal.aborted) await this[Symbol.asyncDispose]();
    const checked = checkSignal(signal);
    const stop = onAbort(checked, () => void this[Symbol.asyncDispose]());
    try {
      await (this.#closing ??= this.#closeAll(drains));
    } finally {
      stop();
      checked?.throwIfAborted();
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#groups.any) await this.#groups.endAll(contextClosed(), (group) => group[Symbol.asyncDispose]());
    this.#destroyConnections();
    await Promise.allSettled([(this.#closing ??= this.#closeAll(false))]);
  }

  async #closeAll(drain: boolean): Promise<void> {
    this.#dialling.abort(contextClosed());
    for (const pending of this.#pending) pending.cancel(contextClosed());
    const unfinished = [
      // A drain closes the unaccepted connections with the rest, so that their callers know to try elsewhere.
      ...Array.from(this.#servers, (server) =>
        drain ? server.stop(() => Promise.resolve()) : server.close(),
      ),
      ...Array.from(this.#pending, ({ result }) => result),
    ];
    // A handler may still need any of the other connections.
    const handlers =
      drain && Promise.all(Array.from(this.#peers, ({ session }) => session.closing.finishHandlers()));
    // Connections need their links to flush.
    this.#suspension.resume().catch(() => this.#destroyConnections());
    const closeGroup = (group: Group) => (handlers ? handlers.then(() => group.close()) : group.close());
    const groups = this.#groups.any ? await this.#groups.endAll(contextClosed(), closeGroup) : [];
    const closes = Promise.allSettled(
      Array.from(this.#peers, async ({ session, control, supervisor }) => {
        // One that is still connecting has been cancelled, and has nothing to deliver.
        if (supervisor.transport === undefined) session.destroy();
        if (handlers !== false) await handlers;
        return session.close(drain).finally(() => control.closed);
      }),
    );
    await Promise.allSettled(unfinished);
    const failure = [...groups, ...(await closes)].find((result) => result.status === 'rejected');
    await this.#exposures.closeAll();
    this.#suspension.end();
    this.#services.hasher.close();
    this.#receivePool.empty();
    this.#adapters.close();
    await this.#adapters.closed();
    if (failure !== undefined) throw failure.reason;
  }

  #destroyConnections(): void {
    for (const { session } of this.#peers) session.destroy();
  }

  #checkOpen(): void {
    if (this.#closing !== undefined) throw contextClosed();
  }

  #checkUsable(): void {
    this.#checkOpen();
    if (this.#settings.transport === 'rdma') this.#adapters.ports();
    else addon();
  }

  #open(socket: Socket, introduction: Introduction): PendingConnection {
    const pending = new PendingConnection(socket, this.#settings, introduction, (control, agreement) => {
      const peer = new Peer(this.#services, control, agreement);
      this.#peers.add(peer);
      void control.closed.then(() => this.#peers.delete(peer));
      this.#suspension.start(peer);
      return peer;
    });
    const forget = () => this.#pending.delete(pending);
    this.#pending.add(pending);
    pending.result.then(forget, forget);
    return pending;
  }

  /** The devices in use, or else the likeliest one. Over TCP there is nothing to register. */
  #memoriesToPin(): DeviceMemory[] {
    this.#checkOpen();
    if (this.#suspension.resumed)
      throw new RdmaError(
        'ERR_RDMA_PIN_LIMIT',
        'Nothing can be pinned while suspended. Call resume() first.',
      );
    const { transport } = this.#settings;
    const adapters = this.#adapters;
    if (transport === 'tcp' || adapters.memories.length > 0) return adapters.memories;
    try {
      return [adapters.get(adapters.likeliest()).memory];
    } catch (error) {
      if (transport === 'auto' && codeOf(error) === 'ERR_RDMA_NO_DEVICE') return [];
      throw error;
    }
  }

  #warnOnce(kind: string, text: string, code: string): void {
    if (!this.#warned.has(kind)) process.emitWarning(text, { code });
    this.#warned.add(kind);
  }
}

/** A context owns connections and pinned memory. It opens nothing until it is used. */
export function createContext(options?: ContextOptions): Context {
  return new OwningContext(options);
}
