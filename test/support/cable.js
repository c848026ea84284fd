// This guest's end of the cable between a pair. Each setting affects only what this end sends.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { guestMtu } from '../guest/network.js';

const execute = promisify(execFile);
const setLink = (...settings) => execute('ip', ['link', 'set', 'eth0', ...settings]);
const setQueue = (...queue) => execute('tc', ['qdisc', 'replace', 'dev', 'eth0', 'root', ...queue]);

export const cable = {
  down: () => setLink('down'),
  up: () => setLink('up'),
  setMtu: (bytes) => setLink('mtu', String(bytes)),
  /** Takes tc-netem's words, as in `impair('loss 1%')`. */
  impair: (rule) => setQueue('netem', ...rule.split(' ')),
  /** Packets that the current impairment has dropped. */
  async dropped() {
    const { stdout } = await execute('tc', ['-json', '-statistics', 'qdisc', 'show', 'dev', 'eth0']);
    return JSON.parse(stdout)[0].drops;
  },
  async restore() {
    await setQueue('pfifo_fast');
    await setLink('mtu', String(guestMtu), 'up');
  },
};
