// Quotas and costs as users write them: by name.
import type { Cost, Rate } from '../types.js';
import { checkFinite, isRecord, wrongType } from './check.js';
import { type CheckedRate, checkRate } from './limits.js';

type CheckedQuotas = Readonly<Record<string, CheckedRate>>;

/** Returns a copy, so that a later change to the user's object does nothing. */
export function checkQuotas(name: string, quotas: unknown): CheckedQuotas | undefined {
  if (quotas === undefined) return undefined;
  if (!isRecord(quotas)) throw wrongType(name, 'an object with a property for each quota', quotas);
  const given = Object.entries(quotas).filter(([, rate]) => rate !== undefined);
  const checked = given.map(([quota, rate]) => [quota, checkRate(rate as Rate, `${name}.${quota}`)] as const);
  return Object.freeze(Object.fromEntries(checked)) as CheckedQuotas;
}

export function checkCost(cost: unknown, name = 'cost'): Cost {
  if (!isRecord(cost)) throw wrongType(name, 'an object with an amount for each quota', cost);
  const copy: Record<string, unknown> = { ...cost };
  for (const quota in copy) {
    const amount = copy[quota];
    // An amount that is missing, such as from a response with no usage, must not pass for 1.
    if (!(typeof amount === 'number' && amount >= 0 && amount < Infinity)) checkFinite(`${name}.${quota}`, amount, 0);
  }
  return copy as Cost;
}
