// Which commit was released, and where scripts/check-upgrade.mjs builds it.
import { fileURLToPath } from 'node:url';

export const RELEASE = '4cdd019';
export const RELEASE_FOLDER = fileURLToPath(new URL(`../../.tools/release-${RELEASE}`, import.meta.url));
