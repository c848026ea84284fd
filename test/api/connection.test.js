import { connectionCases } from '../connection/cases.js';

connectionCases('tcp');
