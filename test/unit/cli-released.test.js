import { testWithReleasedCli } from '../support/released-cli.js';

testWithReleasedCli('tcp', { reruns: true });
