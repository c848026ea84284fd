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
    | 'paths';
  /** A problem stops pindown from working; a warning slows it. */
  status: 'ok' | 'warning' | 'problem' | 'skipped';
  message: string;
  fixes?: Fix[];
}
