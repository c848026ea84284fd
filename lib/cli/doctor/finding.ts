/** What the process runs under. */
export type Setting = 'shell' | 'systemd' | 'docker' | 'kubernetes' | 'slurm';

/** One way to mend what a finding reports. */
export interface Fix {
  /** Where it applies. Without one, it is for the host, whatever runs there. */
  setting?: Setting;
  advice: string;
  /** Commands or configuration, to be copied as they are. */
  lines?: string[];
}

/** The outcome of one check. */
export interface Finding {
  check:
    | 'addon'
    | 'libibverbs'
    | 'devices'
    | 'permissions'
    | 'port'
    | 'gids'
    | 'partitions'
    | 'mtu'
    | 'choice'
    | 'class'
    | 'memlock'
    | 'mlx4'
    | 'fork'
    | 'loopback'
    | 'paths'
    | 'bandwidth';
  /** A problem stops pindown from working; a warning slows it. */
  status: 'ok' | 'warning' | 'problem' | 'skipped';
  message: string;
  fixes?: Fix[];
}

/** Makes the findings of one check: a function for each status. */
export function findingsOf(check: Finding['check']) {
  const withStatus = (status: Finding['status']) => {
    return (message: string, fixes?: Fix[]): Finding => ({ check, status, message, ...(fixes && { fixes }) });
  };
  return {
    ok: withStatus('ok'),
    warning: withStatus('warning'),
    problem: withStatus('problem'),
    skipped: withStatus('skipped'),
  };
}
