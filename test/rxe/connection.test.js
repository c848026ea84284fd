import { connectionCases } from '../connection/cases.js';
import { leakFree } from '../support/resources.js';

connectionCases('rdma', leakFree);
