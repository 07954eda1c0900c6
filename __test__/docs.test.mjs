// Every ts and js block of the manual is a whole program: it is type-checked against the published types and run.
// What it prints must be what its `// => ` comments say. A block that reads REDIS_URL gets a server of its own.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import { promisify } from 'node:util';
import ts from 'typescript';
import { root } from '../scripts/commands.mjs';
import { pages, readPage } from './support/manual.mjs';
import { needsRedis, startRedis } from './support/redis.mjs';

const FRAMEWORKS = ['express', 'fastify', 'koa', 'hono', '@hono', '@nestjs'];

function blocksOf(page) {
  const text = readPage(page);
  return [...text.matchAll(/^ *```(ts|typescript|js|javascript)\b.*\n([^]*?)^ *```/gm)].map((match) => {
    const [, language, code] = match;
    const place = `${page}:${text.slice(0, match.index).split('\n').length}`;
    const name = place.replace(/\W/g, '-');
    return { place, code, source: `${name}.m${language[0]}s`, compiled: `out/${name}.mjs` };
  });
}

const blocks = pages.flatMap(blocksOf);

describe('code in the manual', () => {
  let project;
  let program;

  before(() => {
    assert.notEqual(blocks.length, 0);
    project = mkdtempSync(join(tmpdir(), 'spillway-docs-'));
    mkdirSync(join(project, 'node_modules'));
    symlinkSync(root, join(project, 'node_modules/spillway'), 'junction');
    for (const name of [...FRAMEWORKS, 'prom-client', '@opentelemetry', '@types']) {
      symlinkSync(join(root, 'node_modules', name), join(project, 'node_modules', name), 'junction');
    }
    for (const { source, code } of blocks) writeFileSync(join(project, source), code);
    program = ts.createProgram(
      blocks.map(({ source }) => join(project, source)),
      {
        strict: true,
        allowJs: true,
        checkJs: true,
        experimentalDecorators: true,
        target: ts.ScriptTarget.ES2022,
        module: ts.ModuleKind.Node16,
        lib: ['lib.es2023.d.ts', 'lib.esnext.disposable.d.ts'],
        types: ['node'],
        typeRoots: [join(root, 'node_modules/@types')],
        rootDir: project,
        outDir: join(project, 'out'),
      },
    );
  });
  after(() => rmSync(project, { recursive: true }));

  for (const { place, code, source, compiled } of blocks) {
    const usesRedis = code.includes('REDIS_URL');
    test(place, usesRedis ? needsRedis : {}, async (t) => {
      const file = program.getSourceFile(join(project, source));
      const problems = ts.getPreEmitDiagnostics(program, file);
      assert.deepEqual(
        problems.map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, '\n')),
        [],
      );

      program.emit(file);
      const redis = usesRedis ? await startRedis() : undefined;
      t.after(() => redis?.stop());
      const env = { ...process.env, REDIS_URL: redis?.url };
      const run = promisify(execFile);
      const { stdout } = await run(process.execPath, [join(project, compiled)], { cwd: root, env, timeout: 60_000 });
      assert.equal(stdout, [...code.matchAll(/\/\/ => (.*\n)/g)].map(([, line]) => line).join(''));
    });
  }
});
