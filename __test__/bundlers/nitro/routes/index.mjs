import { defineEventHandler } from 'h3';
import { report } from '../../report.mjs';

export default defineEventHandler(report);
