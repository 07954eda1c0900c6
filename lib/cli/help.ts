import { DEFAULTS } from '../tune/defaults.js';

export const HELP = `Usage: spillway tune <url or module> [options]

Calls the target at rising concurrency, and recommends a limit and a queue size.
This is a load test: aim it only at something that you may load.

The target is an http:// or https:// URL, where any answer but 2xx is an error,
or the path of a module whose default export is a task: ({ signal }) => Promise.

Measuring:
  --limits 4,8,12        Limits to try (default 1, 2, 4 ... 256, then closer to the knee)
  --duration TIME        Length of each step, warm-up included (default ${DEFAULTS.duration / 1000}s)
  --timeout TIME         A call that takes longer is an error (default ${DEFAULTS.timeout / 1000}s)

Choosing:
  --max-wait TIME        Longest useful wait in the queue (default ${DEFAULTS.maxWait / 1000}s)
  --max-error-ratio N    Share of errors allowed, as 0.05 or 5% (default ${DEFAULTS.maxErrorRatio * 100}%)

For a URL:
  -X, --method NAME      Default GET, or POST with a body
  -H, --header 'K: V'    May be repeated
  -d, --body TEXT
      --body-file FILE

Output:
  --json                 Print JSON in place of the table
  --chart FILE.svg       Draw throughput, p95 and errors against the limit
  -h, --help
  -v, --version

TIME is milliseconds, or has a unit: 500, 500ms, 2.5s.
Progress goes to stderr. Ctrl-C prints the steps that have finished.
Exit codes: 0 a limit was chosen, 1 none could be, 2 bad usage, 130 interrupted.`;
