// A real Redis Cluster on free loopback ports.
import { eventually, isInSync, isPrimary, startGroup } from './replication.mjs';

const SLOTS = 16_384;

/**
 * With `replicated`, each shard has a replica, and a node that is silent for `nodeTimeout` is failed over.
 * `settings` are those of redis.conf. Methods take the name of a limit, and act on the shard that holds it.
 */
export function startCluster({ shards = 3, replicated = false, nodeTimeout = 1000, tls, settings } = {}) {
  return startGroup(tls, async (start, running) => {
    const nodes = [];
    while (nodes.length < shards * (replicated ? 2 : 1)) {
      const node = await start({
        'cluster-enabled': 'yes',
        'cluster-node-timeout': replicated ? nodeTimeout : 60_000,
        'cluster-replica-validity-factor': 0,
        'cluster-allow-replica-migration': 'no',
        'repl-diskless-sync-delay': 0,
        ...(tls && { 'tls-cluster': 'yes' }),
        ...settings,
      });
      nodes.push(Object.assign(node, { id: await node.command('CLUSTER', 'MYID') }));
    }
    await form(nodes, shards);
    return operate(nodes, running);
  });
}

const allSay = async (nodes, question) => (await Promise.all([...nodes].map(question))).every(Boolean);
const isUp = async (node) => (await node.command('CLUSTER', 'INFO')).includes('cluster_state:ok');

async function form(nodes, shards) {
  const firstSlot = (shard) => Math.floor((SLOTS * shard) / shards);
  for (const [index, node] of nodes.entries()) {
    await node.command('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
    if (index < shards) await node.command('CLUSTER', 'ADDSLOTSRANGE', firstSlot(index), firstSlot(index + 1) - 1);
  }
  for (const [index, node] of nodes.entries()) {
    for (const other of nodes.slice(0, index)) {
      await node.command('CLUSTER', 'MEET', '127.0.0.1', other.knownPort, other.busPort);
    }
  }
  const viewOf = (node) => node.command('CLUSTER', 'NODES');
  await eventually(() =>
    allSay(nodes, (node) => viewOf(node).then((view) => nodes.every(({ id }) => view.includes(id)))),
  );
  const replicas = nodes.slice(shards);
  for (const [index, replica] of replicas.entries()) await replica.command('CLUSTER', 'REPLICATE', nodes[index].id);
  const knowsReplicas = async (node) => ((await viewOf(node)).match(/slave/g)?.length ?? 0) === replicas.length;
  await eventually(async () => (await allSay(nodes, knowsReplicas)) && (await allSay(replicas, isInSync)));
  await eventually(() => allSay(nodes, isUp));
}

function operate(nodes, running) {
  const anyNode = () => [...running][0];
  const slotOf = (name) => anyNode().command('CLUSTER', 'KEYSLOT', `{${name}}`);

  async function primaryOf(name = 'db', witness = anyNode()) {
    const slot = await slotOf(name);
    const [, , [, , id]] = (await witness.command('CLUSTER', 'SLOTS')).find(([from, to]) => from <= slot && slot <= to);
    return nodes.find((node) => node.id === id);
  }

  async function replicaOf(name = 'db') {
    const [line] = await anyNode().command('CLUSTER', 'REPLICAS', (await primaryOf(name)).id);
    return nodes.find((node) => line.startsWith(node.id));
  }

  const untilOwnedBy = (owner, name) =>
    eventually(() => allSay(running, async (node) => (await primaryOf(name, node)) === owner && isUp(node)));

  /** Moves the keys to another shard. Resolves with a function that hands the slot over. */
  async function beginResharding(name = 'db') {
    const [slot, source] = [await slotOf(name), await primaryOf(name)];
    const primaries = [];
    for (const node of running) if (await isPrimary(node)) primaries.push(node);
    const target = primaries[(primaries.indexOf(source) + 1) % primaries.length];
    await target.command('CLUSTER', 'SETSLOT', slot, 'IMPORTING', source.id);
    await source.command('CLUSTER', 'SETSLOT', slot, 'MIGRATING', target.id);
    for (let keys; (keys = await source.command('CLUSTER', 'GETKEYSINSLOT', slot, 100)).length > 0;) {
      await source.command('MIGRATE', '127.0.0.1', target.knownPort, '', 0, 20_000, 'KEYS', ...keys);
    }
    return async () => {
      for (const node of new Set([target, source, ...primaries])) {
        await node.command('CLUSTER', 'SETSLOT', slot, 'NODE', target.id);
      }
      await untilOwnedBy(target, name);
    };
  }

  return {
    nodes,
    url: nodes[0].url,
    primaryOf,
    replicaOf,
    beginResharding,
    reshard: async (name) => (await beginResharding(name))(),
    /** On the primary that holds the limit 'db'. */
    command: async (...args) => (await primaryOf()).command(...args),
    /** Kills the primary, and resolves once every node knows that its replica has taken over. */
    async failOver(name) {
      const replica = await replicaOf(name);
      await (await primaryOf(name)).stop();
      await untilOwnedBy(replica, name);
    },
    /** The same, but the primary stays up, as a replica. */
    async handOver(name) {
      const replica = await replicaOf(name);
      await replica.command('CLUSTER', 'FAILOVER');
      await untilOwnedBy(replica, name);
    },
  };
}
