/** Queues a process's IPC messages, and returns a function that takes the next, or rejects once `ended` has an error. */
export function inbox(source, ended = new Promise(() => {})) {
  const messages = [];
  const takers = [];
  source.on('message', (message) => (takers.length > 0 ? takers.shift()(message) : messages.push(message)));
  return async function receive() {
    if (messages.length > 0) return messages.shift();
    return new Promise((resolve, reject) => {
      takers.push(resolve);
      ended.then(reject);
    });
  };
}
