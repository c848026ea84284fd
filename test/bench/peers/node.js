import { startChild } from '../../support/child.js';

const endpoint = new URL('../endpoint/main.js', import.meta.url);

/** Two Node processes that stay connected between rounds, as a long-running program's would. */
export function nodePeer({ memlock, profile, ...settings }) {
  const nodeFlags = profile && !memlock ? ['--cpu-prof', `--cpu-prof-dir=${profile}`] : [];
  const ends = ['sender', 'receiver'].map((role) =>
    startChild(endpoint, { args: [JSON.stringify({ ...settings, role })], memlock, nodeFlags }),
  );
  const [sender, receiver] = ends;
  const killBoth = () => ends.forEach((end) => end.kill());
  let connecting;
  let failure;

  /** Tells both ends, and resolves to their replies. */
  function ask(request) {
    for (const end of ends) end.send(request);
    return Promise.all(ends.map((end) => end.receive()));
  }

  async function measure(job) {
    await (connecting ??= sender.receive().then((port) => ask({ port })));
    await ask({ prepare: job });
    const [sent, received] = await ask('run');
    // Where both ends report a figure, it is a cost, and the worse one counts.
    for (const [name, value] of Object.entries(received)) sent[name] = Math.max(sent[name], value);
    return sent;
  }

  return {
    compiles: true,
    async measure(job) {
      if (failure) throw failure;
      const watchdog = setTimeout(killBoth, 300_000);
      try {
        return await measure(job);
      } catch (error) {
        failure = error;
        killBoth();
        throw error;
      } finally {
        clearTimeout(watchdog);
      }
    },
    async close() {
      if (!failure) await ask({ stop: true });
      await Promise.all([sender.exited, receiver.exited]);
    },
  };
}
