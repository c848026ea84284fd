import {
  ANSWERS,
  ExposureMethod,
  MAX_ANSWER_SIZE,
  decodeFields,
  encodeFields,
} from '../../wire/exposures.js';
import type { Answer, Question } from '../../wire/exposures.js';
import type { Check } from '../../common/schema.js';
import { Channel } from '../../wire/frames.js';
import type { Link } from '../link.js';
import type { Session } from '../session.js';
import { ReadPipeline } from './pipeline.js';

/** What the reads of one connection share: the questions to the owner, and the pipeline of the present link. */
export class Reader {
  /** How many reads are unsettled. */
  pending = 0;
  readonly session: Session;
  #latest: { pipeline: ReadPipeline; joined: Promise<void> } | undefined;

  constructor(session: Session) {
    this.session = session;
  }

  /** The pipeline, if one is ready for use. */
  get pipeline(): ReadPipeline | undefined {
    const pipeline = this.#latest?.pipeline;
    return pipeline?.state === 'open' ? pipeline : undefined;
  }

  /** Whether the present link has had a pipeline. */
  get hasJoined(): boolean {
    return this.#latest !== undefined && this.#latest.pipeline.link === this.session.link;
  }

  /** Sends a question, and checks its answer. */
  async ask<Method extends keyof typeof ANSWERS>(
    method: Method,
    question: Question<Method>,
    signal?: AbortSignal,
  ): Promise<Answer<Method>> {
    const views = [encodeFields(question)];
    const tag = ExposureMethod[method];
    const reply = await this.session.requests.call(
      Channel.exposures,
      views,
      tag,
      undefined,
      MAX_ANSWER_SIZE,
      signal,
    );
    return decodeFields(ANSWERS[method] as Check<Answer<Method>>, reply, `reply to ${method}`);
  }

  /** Gives the present link a pipeline, if it has none and both ends can make their queues. */
  async join(): Promise<void> {
    const { link } = this.session;
    if (link === undefined) return;
    if (this.#latest === undefined || this.#latest.pipeline.state === 'closed') {
      const pipeline = new ReadPipeline(link, this.session);
      this.#latest = { pipeline, joined: this.#connect(pipeline, link) };
    }
    await this.#latest.joined;
  }

  async #connect(pipeline: ReadPipeline, { epoch }: Link): Promise<void> {
    const { lane } = pipeline;
    try {
      const peer = lane && (await this.ask('join', { epoch, pair: lane.end })).pair;
      const connected =
        peer &&
        (await lane.connect(peer).then(
          () => true,
          () => false,
        ));
      if (connected && pipeline.state === 'joining') pipeline.state = 'open';
    } finally {
      if (pipeline.state === 'joining') {
        pipeline.state = 'closed';
        lane?.close();
      }
    }
  }
}
