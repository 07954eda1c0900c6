export const percent = (share) => (share * 100).toFixed(1);

/** A column that shows one figure. */
export const fixed =
  (figure, digits = 0) =>
  (figures) =>
    figures[figure].toFixed(digits);

export const loadColumns = {
  'Round trips': fixed('roundTrips', 2),
  'In scripts': fixed('inScripts', 1),
  'Redis CPU, µs': fixed('cpuMicros'),
};

export const verdicts = (goals) => goals.map(([goal, isMet]) => `- ${goal}: ${isMet ? 'met' : 'MISSED'}`).join('\n');
