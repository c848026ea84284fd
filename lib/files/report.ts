import type { Arrived, Problem, Totals } from './records.js';

const MOST_PROBLEMS_LISTED = 1000;

/** The running account of one transfer, at either end. */
export class Report {
  /** Unknown until the sender has counted its tree, which it does while it sends. */
  totals: Totals | undefined;
  readonly progress: Totals = { files: 0, bytes: 0 };
  currentPath: Buffer | undefined;
  /** The sender learns this only at the end. */
  arrived: Arrived | undefined;
  readonly problemCounts = { kept: 0, skipped: 0, failed: 0 };
  /** The first of them only, so that memory stays bounded. */
  readonly problems: Problem[] = [];
  readonly #onProblem: (problem: Problem) => void;

  constructor(onProblem: (problem: Problem) => void) {
    this.#onProblem = onProblem;
  }

  addProblem(problem: Problem): void {
    this.problemCounts[problem.outcome]++;
    if (this.problems.length < MOST_PROBLEMS_LISTED) this.problems.push(problem);
    this.#onProblem(problem);
  }
}
