import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from '../../scripts/commands.mjs';

const chapters = readdirSync(join(root, 'docs'), { recursive: true }).filter((name) => name.endsWith('.md'));

export const pages = [
  'README.md',
  'examples/README.md',
  ...chapters.map((name) => `docs/${name.replaceAll('\\', '/')}`),
];

export const readPage = (page) => readFileSync(join(root, page), 'utf8').replaceAll('\r\n', '\n');
