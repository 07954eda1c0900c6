// node bench/drills/measure.mjs DRILL CONTENDER [PORT]: one drill in a process of its own. Prints its figures as JSON.
import { contenders } from './contenders.mjs';
import { createDownstream } from './downstream.mjs';
import { drills } from './drills.mjs';
import { figuresOf } from './figures.mjs';
import { connectDownstream } from './http.mjs';
import { play, warmUp } from './play.mjs';

const [id, name, port] = process.argv.slice(2);

const submit = await contenders[name].create();
const callDownstream = port === undefined ? createDownstream() : connectDownstream(Number(port));

await warmUp(submit, callDownstream);

const { sends, ...peaks } = await play(drills[id], { submit, callDownstream, seed: id });

// An unbounded queue may have many seconds of work left.
process.stdout.write(JSON.stringify({ ...figuresOf(drills[id], sends), ...peaks }), () => process.exit());
