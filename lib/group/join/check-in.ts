import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, messageOf } from '../../api/errors.js';
import type { Connection, Context, JoinOptions } from '../../api/types.js';
import { abortable } from '../../common/abort.js';
import { listOf, oneOf, optional, shape } from '../../common/schema.js';
import { MAX_RANKS } from '../launchers/detect.js';
import {
  type Fault,
  type Member,
  errorOf,
  faultOf,
  faultShape,
  memberShape,
  receiveJson,
  sendJson,
} from '../messages.js';
import type { Guest } from './lobby.js';

const MAX_PAUSE = 500;
/** The milliseconds for one address to answer. They grow with each pass, in case rank 0 is only crowded. */
const ATTEMPT = 5000;

/** Trying again would not help with these. */
const REFUSALS: Partial<Record<string, string>> = {
  ERR_RDMA_AUTH:
    'has another secret. If the hosts do not share a home, give every rank the same PINDOWN_SECRET',
  ERR_RDMA_PROTOCOL: 'does not speak as this rank does',
};

const welcomeShape = shape({ foreign: oneOf(true, false) });
const answerShape = shape({ members: optional(listOf(memberShape, MAX_RANKS)), fault: optional(faultShape) });

export const joinError = (fault: Fault) => errorOf('Could not join the group', fault);

/** Where the lobby may be. */
export interface Doors {
  hosts: readonly string[];
  ports: readonly number[];
  secret: JoinOptions['secret'];
}

/** One rank's visit to the lobby. */
export class CheckIn {
  /** What went wrong at the likeliest address. */
  trouble = '';
  readonly #context: Context;
  readonly #signal: AbortSignal;
  readonly #introduce: (reached: string) => Guest;

  constructor(context: Context, signal: AbortSignal, introduce: (reached: string) => Guest) {
    this.#context = context;
    this.#signal = signal;
    this.#introduce = introduce;
  }

  /** Knocks until the lobby answers. A rank 0 with an `obstacle` to its own lobby tries once, in case it has a twin. */
  async enter(doors: Doors, obstacle: unknown): Promise<Visit> {
    for (let pass = 1; ; pass++) {
      const found = await this.#tryAll(doors, pass * ATTEMPT);
      if (found instanceof Visit) return found;
      const fault = obstacle === undefined ? found : faultOf('rank 0 has nowhere to listen', obstacle);
      if (fault !== undefined) throw joinError(fault);
      await abortable(
        sleep(Math.min(10 * pass, MAX_PAUSE), undefined, { signal: this.#signal }),
        this.#signal,
      );
    }
  }

  async #tryAll({ hosts, ports, secret }: Doors, timeout: number): Promise<Visit | Fault | undefined> {
    const refusing = new Set<number>();
    for (const port of ports) {
      for (const host of hosts) {
        try {
          return await this.#knock(
            await this.#context.connect({ host, port, secret, timeout, signal: this.#signal }),
          );
        } catch (error) {
          this.#signal.throwIfAborted();
          if (port === ports[0] && host === hosts[0]) this.trouble = messageOf(error);
          const refusal = REFUSALS[codeOf(error) ?? ''];
          // One port may be a stranger's by chance. Two are not.
          if (refusal !== undefined && refusing.add(port).size >= Math.min(2, ports.length))
            return faultOf(`rank 0 on ${host} ${refusal}`, error);
        }
      }
    }
    return undefined;
  }

  async #knock(connection: Connection): Promise<Visit> {
    try {
      const guest = this.#introduce(connection.info.remoteAddress);
      await sendJson(connection, guest);
      const { foreign } = await receiveJson(connection, welcomeShape, { signal: this.#signal });
      if (foreign) throw new Error('Another job is using that port.');
      return new Visit(connection, guest, this.#signal);
    } catch (error) {
      connection.destroy();
      throw error;
    }
  }
}

/** A rank's connection to the lobby of its own job. */
export class Visit {
  readonly guest: Guest;
  readonly #connection: Connection;
  readonly #signal: AbortSignal;

  constructor(connection: Connection, guest: Guest, signal: AbortSignal) {
    this.#connection = connection;
    this.guest = guest;
    this.#signal = signal;
  }

  /** Reports how `work` ends, and resolves once every rank's has. The first fault of any rank rejects it at once. */
  async report(work: Promise<Member | undefined>): Promise<Member[]> {
    const connection = this.#connection;
    work
      .then(
        (member) => ({ member }),
        (error: unknown) => ({ fault: faultOf(`${this.guest.name} failed`, error) }),
      )
      .then((report) => sendJson(connection, report))
      .catch(() => undefined);
    const { members = [], fault } = await receiveJson(connection, answerShape, {
      signal: this.#signal,
    }).catch((error: unknown) => {
      this.#signal.throwIfAborted();
      throw joinError(faultOf('rank 0 left before the others were ready', error));
    });
    if (fault !== undefined) throw joinError(fault);
    return members.map((member) => ({ host: this.guest.reached, ...member }));
  }
}
