// node bench/drills/outage/measure.mjs DRILL CONTENDER: one outage in a process of its own. Prints its figures as JSON.
import { play } from '../play.mjs';
import { outageContenders } from './contenders.mjs';
import { createDependency } from './dependency.mjs';
import { outageDrills } from './drills.mjs';
import { outageFiguresOf } from './figures.mjs';

const [id, name] = process.argv.slice(2);

const submit = await outageContenders[name].create();
const dependency = createDependency();

// No warm-up: its successes would count against opening a breaker that judges by a window of time.
const { sends } = await play(outageDrills[id], { submit, callDownstream: dependency.call, seed: id });

// A call that never ends may hold the process open.
process.stdout.write(JSON.stringify(outageFiguresOf(sends, dependency)), () => process.exit());
