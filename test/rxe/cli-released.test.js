import { testWithReleasedCli } from '../support/released-cli.js';

testWithReleasedCli('rdma', { reruns: false });
