// The connection tests, on every kind of host that pindown supports.
import { describe } from 'node:test';
import { connectionCases } from '../connection/cases.js';
import { addHost } from './fabric.js';
import { leakFreeOn } from './leaks.js';
import {
  broadcom,
  cloudHost,
  connectX,
  connectXRoce,
  erdma,
  gpuServer,
  irdma,
  mana,
  virtualFunction,
} from './profiles.js';

const profiles = {
  connectX,
  connectXRoce,
  gpuServer,
  virtualFunction,
  cloudHost,
  erdma,
  irdma,
  mana,
  broadcom,
};
for (const [name, profile] of Object.entries(profiles)) {
  describe(name, () => connectionCases('rdma', leakFreeOn(addHost(profile()))));
}
