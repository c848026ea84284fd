// Importing this keeps tests and benchmarks, and all that they start, away from the user's own secret file.
import { randomBytes } from 'node:crypto';
import { temporaryFolder } from '../../scripts/shell.js';

// A variable, because some children run as another user, and two guests share no home.
process.env.PINDOWN_SECRET ||= randomBytes(32).toString('hex');
// For the tests that unset it.
process.env.XDG_CONFIG_HOME = temporaryFolder();
