import { RdmaError, protocolError } from '../api/errors.js';

/** This end's way to a close, in order. A failure leads from any state to `closed`. */
export type ClosingState =
  | 'open'
  /** One end has called `close`. No send is accepted, and the earlier ones are settling. */
  | 'draining'
  /** This end has sent `end`, and waits for the peer's. */
  | 'ended'
  /** It has the peer's `end`, has said goodbye, and waits for the peer's goodbye. */
  | 'leaving'
  | 'closed';

export function closedError(how: string): RdmaError {
  return new RdmaError('ERR_RDMA_CLOSED', `The connection ${how}. Connect again to exchange more messages.`);
}

/** The steps by which both ends of a connection learn that nothing is left on its way. */
export class Closing {
  state: ClosingState = 'open';
  /** Why no new send is accepted, in every state but `open`. */
  refusal: RdmaError | undefined;
  // The goodbye travels on the control socket, so it can overtake the `end` frame.
  #peerEnded = false;
  #peerLeft = false;

  /** Whether each end has sent its last frame, and this one has the peer's. */
  get bothEnded(): boolean {
    return this.state === 'leaving';
  }

  begin(refusal: RdmaError): void {
    this.refusal ??= refusal;
    if (this.state === 'open') this.state = 'draining';
  }

  /** Takes one step if it can, and returns the state that it has entered. */
  step(sendsSettled: boolean): ClosingState | undefined {
    if (this.state === 'draining' && sendsSettled) return (this.state = 'ended');
    if (this.state === 'ended' && this.#peerEnded) return (this.state = 'leaving');
    return this.state === 'leaving' && this.#peerLeft ? 'closed' : undefined;
  }

  checkNotEnded(): void {
    if (this.#peerEnded) throw protocolError('it sent more after its end');
  }

  endArrived(): void {
    this.checkNotEnded();
    this.#peerEnded = true;
  }

  goodbyeArrived(): void {
    if (this.state === 'open' || this.state === 'draining')
      throw protocolError('it said goodbye out of turn');
    this.#peerLeft = true;
  }
}
