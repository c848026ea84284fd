import { connectionCases } from '../connection/cases.js';
import { ownFabric } from './fabric.js';
import { leakFreeOn } from './leaks.js';

connectionCases('rdma', leakFreeOn(ownFabric().host));
