// node bench/drills/measure-shared.mjs DRILL CONTENDER [REDIS_URL]: one drill with a shared limit.
// Prints its figures as JSON.
import assert from 'node:assert/strict';
import { recommended } from './contenders.mjs';
import { createDownstream } from './downstream.mjs';
import { sharedDrills } from './drills.mjs';
import { figuresOf } from './figures.mjs';
import { play, warmUp } from './play.mjs';
import { openReplicas } from './replicas.mjs';

const [id, name, url] = process.argv.slice(2);

const drill = sharedDrills[id];
const { submit, countMembers, close } = await openReplicas(drill, recommended[name], url);
const callDownstream = createDownstream();

await warmUp(submit, callDownstream);
if (url !== undefined) assert.equal(await countMembers(), drill.replicas, 'the replicas are not separate members');
const { sends, ...peaks } = await play(drill, { submit, callDownstream, seed: id });

console.log(JSON.stringify({ ...figuresOf(drill, sends), ...peaks }));
await close();
