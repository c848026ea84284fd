// Starts the two processes of a peer, each on its CPUs.
import { spawn } from 'node:child_process';
import { once } from 'node:events';

const running = new Set();
process.on('exit', () => running.forEach((child) => child.kill('SIGKILL')));

export class Ends {
  #cpus;
  #surroundings;
  #verbose;
  #started = [];

  constructor(job, place, { verbose }) {
    this.#cpus = place.cpusFor(job);
    this.#surroundings = place.enter(job);
    this.#verbose = verbose;
    this.secondsAllowed = place.isEmulated ? 240 : 60;
  }

  /** The server first, then the client. `output` resolves when it ends, or rejects if it fails. */
  start(words, env) {
    const cpus = this.#cpus[this.#started.length].join(',');
    const child = spawn('taskset', ['-c', cpus, ...words.map(String)], {
      env: { ...process.env, ...this.#surroundings.env, ...env },
    });
    running.add(child);
    let [out, errors] = ['', ''];
    child.stdout.on('data', (text) => (out += text));
    child.stderr.on('data', (text) => (errors += text));
    // A child that has died is reported by `output`.
    child.stdin.on('error', () => {});
    const output = once(child, 'close').then(([status, signal]) => {
      running.delete(child);
      if (this.#verbose) console.log(`$ ${words.join(' ')}\n${out}${errors}`);
      if (status !== 0)
        throw new Error(`It ended with ${signal ?? `status ${status}`}.\n${(errors || out).slice(-900)}`);
      return out;
    });
    output.catch(() => {});
    this.#started.push({ child, output });
    return { child, output };
  }

  /** Resolves as `work` does, unless an end fails or time runs out first. */
  async watch(work) {
    let timer;
    const late = new Promise((_, reject) => {
      timer = setTimeout(
        reject,
        this.secondsAllowed * 1000,
        new Error(`It took over ${this.secondsAllowed} s.`),
      );
    });
    const failures = this.#started.map(({ output }) => output.then(() => late));
    try {
      return await Promise.race([work, late, ...failures]);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Waits for both ends to exit by themselves, and resolves to the client's output. */
  async finish() {
    return (await this.watch(Promise.all(this.#started.map(({ output }) => output))))[1];
  }

  async stop() {
    for (const { child } of this.#started) child.kill('SIGKILL');
    await Promise.allSettled(this.#started.map(({ output }) => output));
    this.#surroundings.leave();
  }
}
