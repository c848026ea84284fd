/** A promise with its settling functions, as `Promise.withResolvers` gives from Node 22 on. */
export class Deferred<Result> {
  resolve!: (result: Result) => void;
  reject!: (reason: unknown) => void;
  readonly promise = new Promise<Result>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });
}
