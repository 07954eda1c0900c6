// The pools of batches that have one to themselves. Making one costs as much as running several items, so a few are kept.
import { privateSettings } from '../options/pool.js';
import { Driver, type Host } from './driver.js';

const KEPT_SPARES = 8;
const spares: Driver[] = [];

const host: Host = {
  onIdle(driver) {
    if (spares.includes(driver)) return;
    if (spares.length < KEPT_SPARES && !driver.isBroken) spares.push(driver);
    else driver.free();
  },
};

/** For one batch, which must be opened at once. Private pools differ only in their limit. */
export function takePrivatePool(limit: number): Driver {
  const driver = spares.pop() ?? new Driver(privateSettings(limit), host);
  if (driver.credit.concurrency !== limit) {
    driver.journal.setConcurrency(limit);
    driver.renewCredit();
  }
  return driver;
}
