// Goodput over time as SVG. Each limiter has a strip of its own, on the same scale, because their lines would coincide.
import { contenders, recommended } from './contenders.mjs';
import { COUNTED, LAST_ARRIVAL, PATIENCE, TROUBLE } from './drills.mjs';
import { BUCKET_MS } from './figures.mjs';

const WIDTH = 860;
const PLOT = { left: 230, right: 750, top: 112 };
const STRIP = { height: 48, gap: 12 };
const SCALE = { top: 600, tick: 400 };

// The picture brings its own background, since a page's theme need not be the one that the browser reports.
const STYLE = `
text { font: 13px Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 19px; font-weight: bold } .name { font-size: 15px; font-weight: bold }
.score { font-size: 22px; font-weight: bold } .note { fill: #59636e } .tick { font-size: 11px; fill: #59636e }
.card { fill: #fff; stroke: #d1d9e0 } .trouble { fill: #d4760a; opacity: 0.14 } .rule { stroke: #818b98; opacity: 0.4 }
.ours { color: #0969da } .other { color: #6e7781 }
.area { fill: currentColor; opacity: 0.28 } .line { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note, .tick { fill: #9198a1 } .card { fill: #0d1117; stroke: #3d444d }
  .trouble { opacity: 0.22 } .ours { color: #4493f8 } .other { color: #9198a1 }
}`;

const round = (value) => Number(value.toFixed(1));
const xOf = (time) => round(PLOT.left + (time / LAST_ARRIVAL) * (PLOT.right - PLOT.left));
const text = (x, y, kind, words, anchor = 'start') =>
  `<text x="${x}" y="${y}" class="${kind}" text-anchor="${anchor}">${words}</text>`;

function strip([name, { timeline, goodput }], index) {
  const base = PLOT.top + index * (STRIP.height + STRIP.gap) + STRIP.height;
  const yOf = (rate) => round(base - (rate / SCALE.top) * STRIP.height);
  const points = timeline.map((rate, bucket) => `${xOf((bucket + 0.5) * BUCKET_MS)},${yOf(rate)}`).join(' ');
  const floor = `${xOf(LAST_ARRIVAL - BUCKET_MS / 2)},${base} ${xOf(BUCKET_MS / 2)},${base}`;
  return [
    `<g class="${name in recommended ? 'ours' : 'other'}">`,
    text(24, base - 22, 'name', contenders[name].label),
    text(24, base - 5, 'note', contenders[name].setUp),
    ...[0, SCALE.tick].flatMap((rate) => [
      `<path class="rule" d="M${PLOT.left} ${yOf(rate)}H${PLOT.right}"/>`,
      text(PLOT.left - 6, round(yOf(rate) + 4), 'tick', rate === 0 ? '0' : `${rate}/s`, 'end'),
    ]),
    `<polygon class="area" points="${points} ${floor}"/>`,
    `<polyline class="line" points="${points}"/>`,
    text(WIDTH - 24, base - 10, 'score', `${Math.round(goodput * 100)}%`, 'end'),
    '</g>',
  ];
}

/** `results` holds each contender's figures for `drill`. */
export function chart(drill, results) {
  const strips = Object.entries(results);
  const bottom = PLOT.top + strips.length * (STRIP.height + STRIP.gap) - STRIP.gap;
  const height = bottom + 62;
  const seconds = Array.from({ length: LAST_ARRIVAL / 1000 + 1 }, (_, second) => second);
  const phase = (from, to, words) => text(xOf((from + to) / 2), PLOT.top - 12, 'phase', words, 'middle');
  const band = { x: xOf(TROUBLE.from), y: PLOT.top - 30 };
  const footnote = `* Answers in time from ${COUNTED.from / 1000} s to ${COUNTED.to / 1000} s, as a share of the most that the downstream could have given.`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">`,
    `<title>${drill.title}: answers in time, for each limiter</title>`,
    `<style>${STYLE}\n</style>`,
    `<rect class="card" x="0.5" y="0.5" width="${WIDTH - 1}" height="${height - 1}" rx="8"/>`,
    text(24, 36, 'title', `${drill.title}. Who still gets an answer?`),
    text(24, 58, 'note', `Answers a second that came before the caller gave up, at ${PATIENCE} ms. Higher is better.`),
    `<rect class="trouble" x="${band.x}" y="${band.y}" width="${xOf(TROUBLE.to) - band.x}" height="${bottom - band.y}"/>`,
    phase(0, TROUBLE.from, 'normal'),
    phase(TROUBLE.from, TROUBLE.to, 'overloaded'),
    phase(TROUBLE.to, LAST_ARRIVAL, 'normal again'),
    text(WIDTH - 24, PLOT.top - 12, 'phase', 'goodput*', 'end'),
    ...strips.flatMap(strip),
    ...seconds.map((second) => text(xOf(second * 1000), bottom + 18, 'tick', `${second} s`, 'middle')),
    text(24, height - 18, 'note', footnote),
    '</svg>\n',
  ].join('\n');
}
