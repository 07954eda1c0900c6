import { dirname, join, relative, sep } from 'node:path';
import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

/** From the bottom up. A file may import only from its own layer and from those below. */
const LAYERS = [
  ['binding', 'protocol', 'blockers', 'clock', 'warnings'],
  ['errors', 'types', 'internal', 'options/*', 'observe/types', 'shared/types', 'tune/types'],
  ['core/*'],
  ['batch/*', 'observe/*', 'shared/*'],
  ['pool', 'standalone'],
  ['tune/*'],
  ['index'],
  ['metrics', 'series', 'pacer', 'prometheus/*', 'opentelemetry/*', 'http/*', 'cli/*'],
  ['http', 'p-limit', 'prometheus', 'opentelemetry', 'cli'],
];

const lib = join(import.meta.dirname, 'lib');

function layerOf(file) {
  const name = relative(lib, file)
    .replaceAll(sep, '/')
    .replace(/\.[jt]s$/, '');
  const own = LAYERS.findIndex((layer) => layer.includes(name));
  return own >= 0 ? own : LAYERS.findIndex((layer) => layer.includes(name.replace(/\/.*/, '/*')));
}

const oneWayImports = {
  create(context) {
    const own = layerOf(context.filename);
    const check = ({ source }) => {
      if (source?.value !== 'spillway' && !source?.value.startsWith('.')) return;
      const target =
        source.value === 'spillway' ? join(lib, 'index.ts') : join(dirname(context.filename), source.value);
      if (layerOf(target) > own) context.report({ node: source, message: 'This imports from a higher layer.' });
    };
    return {
      Program: (node) => own < 0 && context.report({ node, message: 'Give this file a layer in eslint.config.mjs.' }),
      'ImportDeclaration, ExportNamedDeclaration, ExportAllDeclaration': check,
    };
  },
};

export default defineConfig(
  globalIgnores(['.tools', 'build', 'dist', 'target', 'binding.js', '*.d.ts', 'types']),
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: ['error', 'smart'], 'prefer-const': 'error' } },
  { files: ['**/*.{ts,mts,cts}'], extends: [typescript.configs.recommended] },
  {
    files: ['lib/**/*.{ts,mts}'],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    plugins: { spillway: { rules: { 'one-way-imports': oneWayImports } } },
    rules: {
      'spillway/one-way-imports': 'error',
      '@typescript-eslint/await-thenable': 'error',
      '@typescript-eslint/no-floating-promises': 'error',
      '@typescript-eslint/no-misused-promises': 'error',
    },
  },
);
