import { connectionCases } from '../connection/cases.js';
import { libraryCases } from '../connection/libraries.js';
import { streamEndingCases } from '../connection/stream-endings.js';

connectionCases('tcp', undefined, [streamEndingCases, libraryCases]);
