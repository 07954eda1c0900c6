import { readFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { OURS } from './contenders.mjs';

const NONE = '';

function formatNumber(value) {
  const digits = Math.abs(value) < 10 ? 1 : 0;
  return value.toLocaleString('en', { maximumFractionDigits: digits, signDisplay: 'negative' }).replaceAll(',', ' ');
}

// A cost above a bare call can be lost in the noise, and come out at zero or below.
const formatRatio = (ratio) => (ratio > 0 && ratio < Infinity ? `${ratio.toFixed(2)}×` : '–');
const verdict = (met) => (met ? 'met' : 'MISSED');

function installedVersion(name) {
  // Read by path, because most of the peers do not export their manifest.
  return JSON.parse(readFileSync(new URL(`../../node_modules/${name}/package.json`, import.meta.url), 'utf8')).version;
}

export function header(peers) {
  return [
    `${cpus()[0]?.model ?? 'Unknown CPU'}, ${availableParallelism()} cores, ${process.platform} ${process.arch}, Node ${process.versions.node}.`,
    peers.length > 0 && `Peers: ${peers.map((name) => `${name} ${installedVersion(name)}`).join(', ')}.`,
    `Lower is better. The ratio is a contender's median divided by ${OURS}'s: above 1, ${OURS} is cheaper.`,
  ]
    .filter(Boolean)
    .join('\n');
}

function summarise({ name, label, replaces, samples }) {
  const sorted = samples.toSorted((a, b) => a.value - b.value);
  const lower = sorted[(sorted.length - 1) >> 1];
  const upper = sorted[sorted.length >> 1];
  const middle = (read) => (read(lower) + read(upper)) / 2;
  const median = middle(({ value }) => value);
  const parts = Object.keys(lower.parts ?? {}).map(
    (part) => `${part} ${formatNumber(middle(({ parts }) => parts[part]))}`,
  );
  return {
    name,
    label,
    replaces,
    median,
    figure: formatNumber(median) + (parts.length > 0 ? ` (${parts.join(', ')})` : NONE),
    range: sorted.length > 1 ? `${formatNumber(sorted[0].value)}–${formatNumber(sorted.at(-1).value)}` : NONE,
  };
}

function compare(row, { name, median, replaces }, summaries) {
  const replaced = summaries.find((other) => other.name === replaces);
  if (replaced) {
    const ratio = replaced.median / median;
    return [NONE, `${formatRatio(ratio)} cheaper than ${replaces}: ${verdict(replaced.median >= median)}`];
  }
  const ours = summaries.find((other) => other.name === OURS);
  if (!ours) return [NONE, NONE];
  // A growth near zero makes no meaningful ratio.
  if (row.ceiling !== undefined) {
    return [NONE, name === OURS ? `at most ${row.ceiling}: ${verdict(median <= row.ceiling)}` : NONE];
  }
  if (name === OURS) return [NONE, NONE];
  const ratio = median / ours.median;
  const target = row.targets[name];
  return [
    formatRatio(ratio),
    target === undefined ? NONE : `${formatRatio(target)}: ${verdict(median >= target * ours.median)}`,
  ];
}

function asMarkdown(title, [heading, ...body]) {
  const lines = [heading, ['---', '---:', '---:', '---:', '---'], ...body].map((cells) => `| ${cells.join(' | ')} |`);
  return `### ${title}\n\n${lines.join('\n')}`;
}

function asText(title, lines) {
  const widths = lines[0].map((_, column) => Math.max(...lines.map((cells) => cells[column].length)));
  const pad = (cell, column) =>
    column === 0 || column === widths.length - 1 ? cell.padEnd(widths[column]) : cell.padStart(widths[column]);
  return [title, ...lines.map((cells) => `  ${cells.map(pad).join('   ')}`.trimEnd())].join('\n');
}

/** `entries` has a `{ name, label, samples }` for each contender that ran the row. */
export function table(row, entries, { markdown }) {
  const summaries = entries.map(summarise);
  const rounds = entries[0].samples.length;
  const lines = [
    ['contender', row.unit, rounds > 1 ? `range of ${rounds} rounds` : 'one round', 'ratio', 'target'],
    ...summaries.map((summary) => [summary.label, summary.figure, summary.range, ...compare(row, summary, summaries)]),
  ];
  return markdown ? asMarkdown(`${row.title} (\`${row.id}\`)`, lines) : asText(`${row.id}: ${row.title}`, lines);
}
