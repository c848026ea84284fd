export type Setting = 'shell' | 'systemd' | 'docker' | 'kubernetes' | 'slurm';

export interface Fix {
  /** Where it applies. Without one, it is for the host, whatever runs there. */
  setting?: Setting;
  advice: string;
  /** Commands or configuration, to be copied as they are. */
  lines?: string[];
}

export interface Finding {
  check: 'addon' | 'devices' | 'permissions' | 'port' | 'gids' | 'mtu' | 'memlock' | 'mlx4' | 'loopback';
  /** A problem stops pindown from working; a warning slows it. */
  status: 'ok' | 'warning' | 'problem' | 'skipped';
  message: string;
  fixes?: Fix[];
}
