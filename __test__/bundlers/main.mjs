import { report } from './report.mjs';

// CommonJS has no top-level await.
void report().then((result) => console.log(JSON.stringify(result)));
