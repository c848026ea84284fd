import { protocolError } from '../../api/errors.js';
import { MAX_GRANTS } from '../../wire/frames.js';

/** An honest peer leaves at most one gap for each grant that it has out. */
const MAX_GAPS = 16 * MAX_GRANTS;

/** Which bytes of a message have been covered, by ranges that come nearly in order. */
export class Coverage {
  /** Everything before this offset is covered. */
  end = 0;
  /** The ranges beyond a gap, the furthest first. */
  #ahead: [start: number, end: number][] | undefined = undefined;

  add(start: number, end: number): void {
    if (start > this.end) {
      const ahead = (this.#ahead ??= []);
      const at = ahead.findIndex((range) => range[0] <= start);
      const before = ahead[at];
      if (before !== undefined && before[1] >= start) before[1] = Math.max(before[1], end);
      else if (ahead.length >= MAX_GAPS) throw protocolError('it asks for a message in scattered crumbs');
      else ahead.splice(at < 0 ? ahead.length : at, 0, [start, end]);
      return;
    }
    if (end > this.end) this.end = end;
    for (let next; (next = this.#ahead?.at(-1)) !== undefined && next[0] <= this.end; this.#ahead?.pop())
      this.end = Math.max(this.end, next[1]);
  }
}
