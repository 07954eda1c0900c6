import { existsSync, readFileSync } from 'node:fs';
import { dirname, join, relative, sep } from 'node:path';
import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import ts from 'typescript';
import typescript from 'typescript-eslint';

/** From the bottom up. A file may import only from its own layer and from those below. A file's name beats its folder's. */
const LAYERS = [
  ['binding', 'loader/*', 'protocol', 'blockers', 'clock', 'warnings'],
  ['errors', 'types', 'limit-types', 'internal', 'options/*', 'observe/types', 'shared/types', 'tune/types'],
  ['core/ports', 'core/loop/*'],
  ['core/bridge/*', 'core/names/*'],
  ['core/core', 'core/requirements', 'core/task/runs', 'core/task/stacks'],
  ['core/task/*', 'core/waiting'],
  ['batch/*', 'observe/*', 'shared/*'],
  ['pool', 'standalone'],
  ['tune/*'],
  ['index'],
  ['metrics', 'series', 'pacer', 'prometheus/*', 'opentelemetry/*', 'http/*', 'fetch/*', 'cli/*'],
  ['http', 'fetch', 'p-limit', 'prometheus', 'opentelemetry', 'cli'],
];

const lib = join(import.meta.dirname, 'lib');

function nameOf(file) {
  return relative(lib, file).replaceAll(sep, '/').replace(/\.ts$/, '');
}

function layerOf(file) {
  const name = nameOf(file);
  const own = LAYERS.findIndex((layer) => layer.includes(name));
  return own >= 0 ? own : LAYERS.findIndex((layer) => layer.includes(name.replace(/[^/]*$/, '*')));
}

function specifierOf(node) {
  if (ts.isImportTypeNode(node)) return node.argument.literal;
  if (ts.isCallExpression(node) && node.expression.kind === ts.SyntaxKind.ImportKeyword) return node.arguments[0];
  return node.moduleSpecifier;
}

/** The source files that `text` names, for values or for types: in imports, in re-exports and in `import()`. */
function importsOf(file, text = readFileSync(file, 'utf8')) {
  const imports = [];
  const visit = (node) => {
    const { text: name, end } = specifierOf(node) ?? {};
    if (name === 'spillway') imports.push({ target: join(lib, 'index.ts'), end });
    if (name?.startsWith('.')) imports.push({ target: join(dirname(file), name.replace(/\.js$/, '.ts')), end });
    ts.forEachChild(node, visit);
  };
  visit(ts.createSourceFile(file, text, ts.ScriptTarget.Latest));
  return imports.filter(({ target }) => existsSync(target));
}

/** The shortest chain of imports from `start` to `goal`, if there is one. A chain that leaves a layer never returns. */
function findChain(start, goal) {
  const chains = new Map([[start, [start]]]);
  for (const [file, chain] of chains) {
    if (file === goal) return chain;
    if (layerOf(file) !== layerOf(goal)) continue;
    for (const { target } of importsOf(file)) if (!chains.has(target)) chains.set(target, [...chain, target]);
  }
}

const oneWayImports = {
  create: ({ filename, sourceCode, report }) => ({
    Program(node) {
      const own = layerOf(filename);
      if (own < 0) return report({ node, message: 'Give this file a layer in eslint.config.mjs.' });
      for (const { target, end } of importsOf(filename, sourceCode.text)) {
        const loc = sourceCode.getLocFromIndex(end);
        if (layerOf(target) > own) report({ loc, message: 'This imports from a higher layer.' });
        const circle = findChain(target, filename)?.map(nameOf).join(' -> ');
        if (circle) report({ loc, message: `This import runs in a circle: ${nameOf(filename)} -> ${circle}.` });
      }
    },
  }),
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
      // A method that does nothing still has to declare the parameters that its overrides take.
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }],
      '@typescript-eslint/await-thenable': 'error',
      '@typescript-eslint/no-floating-promises': 'error',
      '@typescript-eslint/no-misused-promises': 'error',
    },
  },
);
