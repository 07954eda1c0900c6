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

/** A goal for Redis's CPU time beside a peer's, or none if that peer was left out of the run. */
export function cpuGoals(most, ours, name, peer) {
  if (!peer) return [];
  const ratio = ours.cpuMicros / peer.cpuMicros;
  return [[`at most ${most}× the Redis CPU time of ${name} (${ratio.toFixed(2)}×)`, ratio <= most]];
}
