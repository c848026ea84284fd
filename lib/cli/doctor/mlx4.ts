import { formatBytes } from '../terminal/format.js';
import { findingsOf, type Finding } from './finding.js';
import type { Host } from './host.js';

const PARAMETERS = '/sys/module/mlx4_core/parameters';
/** Where log_mtts_per_seg can take up the rest, log_num_mtt is not pushed past this. */
const PREFERRED_LOG_SEGMENTS = 24;
const LARGEST_LOG_PER_SEGMENT = 7;

/** mlx4 has a translation table of fixed size, with an entry for each registered page. */
export function checkMlx4(host: Host, pageSize: number): Finding[] {
  if (!host.has(PARAMETERS)) return [];
  const { ok, warning, skipped } = findingsOf('mlx4');
  const logSegments = Number(host.read(`${PARAMETERS}/log_num_mtt`) ?? 0);
  const logPerSegment = Number(host.read(`${PARAMETERS}/log_mtts_per_seg`) ?? 0);
  if (logSegments === 0) return [ok('log_num_mtt is not set, so the driver sizes its table from the RAM.')];
  const memory = 1024 * Number(/^MemTotal:\s*(\d+)/m.exec(host.read('/proc/meminfo') ?? '')?.[1]);
  const registrable = 2 ** (logSegments + logPerSegment) * pageSize;
  if (Number.isNaN(memory + registrable)) {
    return [skipped(`${PARAMETERS} or /proc/meminfo is not as expected.`)];
  }
  const facts = `log_num_mtt=${logSegments} and log_mtts_per_seg=${logPerSegment} let ${formatBytes(registrable)} be registered`;
  const comparison = `twice the RAM of ${formatBytes(memory)}`;
  if (registrable >= 2 * memory) return [ok(`${facts}, which covers ${comparison}.`)];

  const logEntries = Math.ceil(Math.log2((2 * memory) / pageSize));
  const perSegment = Math.min(
    Math.max(logPerSegment, logEntries - PREFERRED_LOG_SEGMENTS),
    LARGEST_LOG_PER_SEGMENT,
  );
  const fix = {
    advice: `For ${formatBytes(2 ** logEntries * pageSize)}, put this in /etc/modprobe.d/mlx4.conf, rebuild the initramfs and reboot:`,
    lines: [`options mlx4_core log_num_mtt=${logEntries - perSegment} log_mtts_per_seg=${perSegment}`],
  };
  return [warning(`${facts}, which is less than ${comparison}.`, [fix])];
}
