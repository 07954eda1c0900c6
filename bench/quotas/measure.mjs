// One measurement, printed as JSON: node bench/quotas/measure.mjs SCENARIO CONTENDER MARGIN
import { oneOf, wholeNumber } from '../lib/arguments.mjs';
import { scenarios } from './scenarios.mjs';

const [id, name, margin = ''] = process.argv.slice(2);
const { contenders, measure } = scenarios[oneOf('SCENARIO', Object.keys(scenarios), id)];
const figures = await measure(oneOf('CONTENDER', contenders, name), wholeNumber('margin', margin));

// Some scenarios end with calls still waiting.
process.stdout.write(`${JSON.stringify(figures)}\n`, () => process.exit());
