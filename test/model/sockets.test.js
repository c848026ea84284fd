import { connectionCases } from '../connection/cases.js';
import { libraryCases } from '../connection/libraries.js';
import { streamEndingCases } from '../connection/stream-endings.js';
import { ownFabric } from './fabric.js';
import { leakFreeOn } from './leaks.js';

connectionCases('rdma', leakFreeOn(ownFabric().host), [streamEndingCases, libraryCases]);
