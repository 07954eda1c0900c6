/** A line for each limiter in `results`. `columns` has, by heading, a function from a limiter's figures to text. */
export function printColumns(columns, results, { markdown }) {
  const heading = ['Limiter', ...Object.keys(columns)];
  const body = Object.entries(results).map(([name, figures]) => [
    name,
    ...Object.values(columns).map((format) => format(figures)),
  ]);
  const rule = heading.map((_, column) => (column === 0 ? '---' : '---:'));
  const lines = markdown ? [heading, rule, ...body] : [heading, ...body];
  const widths = heading.map((_, column) => Math.max(...lines.map((cells) => cells[column].length)));
  for (const cells of lines) {
    const padded = cells.map((cell, column) => (column === 0 ? cell.padEnd(widths[0]) : cell.padStart(widths[column])));
    console.log(markdown ? `| ${padded.join(' | ')} |` : `  ${padded.join('   ')}`);
  }
}
