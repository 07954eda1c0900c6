// A row is `{ id, drill, transport, results }`, with results by contender.

function asMarkdown(title, [heading, ...body]) {
  const rule = ['---', ...heading.slice(1).fill('---:')];
  return [`### ${title}\n`, ...[heading, rule, ...body].map((line) => `| ${line.join(' | ')} |`)].join('\n');
}

function asText(title, lines) {
  const width = (column) => Math.max(...lines.map((line) => line[column].length));
  const align = (text, column) => (column === 0 ? text.padEnd(width(0)) : text.padStart(width(column)));
  return [title, ...lines.map((line) => `  ${line.map(align).join('   ')}`)].join('\n');
}

const covered = (rows, { covers = () => true }) => rows.filter(({ drill }) => covers(drill));

function tableLines({ cell }, rows, contenders) {
  const names = Object.keys(contenders).filter((name) => rows.some(({ results }) => name in results));
  return [
    ['drill', ...names.map((name) => contenders[name].label)],
    ...rows.map(({ id, transport, results }) => [
      `${id}, ${transport}`,
      ...names.map((name) => (name in results ? cell(results[name]) : '–')),
    ]),
  ];
}

function verdicts(goal, rows) {
  const names = goal.names.filter((name) => rows.some(({ results }) => name in results));
  if (names.length === 0) return [];
  const misses = rows.flatMap(({ id, transport, results }) =>
    names.filter((name) => !goal.isMet(results[name])).map((name) => `MISSED by ${name} in ${id}, ${transport}`),
  );
  return [`${goal.title}, for ${names.join(', ')}: ${misses.join('; ') || 'met'}`];
}

/** The tables of a family, and a verdict on each of its goals. */
export function report({ tables, goals, contenders }, rows, { markdown }) {
  const format = markdown ? asMarkdown : asText;
  return [
    ...tables
      .filter((table) => covered(rows, table).length > 0)
      .map((table) => format(table.title, tableLines(table, covered(rows, table), contenders))),
    ...goals.flatMap((goal) => verdicts(goal, covered(rows, goal))),
  ].join('\n\n');
}
