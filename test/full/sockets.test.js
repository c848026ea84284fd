import { connectionCases } from '../connection/cases.js';
import { libraryCases } from '../connection/libraries.js';
import { streamEndingCases } from '../connection/stream-endings.js';
import { leakFree } from '../support/resources.js';

connectionCases('rdma', leakFree, [streamEndingCases, libraryCases]);
