// Generated from lib/ by `npm run types`.
export { default, limitFunction } from './p-limit.js';
export type { LimitFunction, Options } from './p-limit.js';
