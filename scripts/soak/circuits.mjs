// The script's own view of one pool's breakers, from their events. Those come in order with the calls.
import { hit } from './coverage.mjs';
import { ROUNDING } from './meters.mjs';
import { currentTurn, earliestDecision, isRecent } from './turns.mjs';
import { fail } from './verdict.mjs';

const NEXT_STATES = { closed: ['open'], open: ['half-open'], 'half-open': ['open', 'closed'] };
/** After so long, an idle key's breaker is forgotten, which closes it. */
const MEMORY = 60_000;
const UNTRIED = { state: 'closed', turn: -Infinity };

export class Circuits {
  #options;
  /** By key. The pool's is under `undefined`. */
  #byScope = new Map();
  /** By scope, the turn of a refusal that came before its breaker's event, as one from `offer` may. */
  #earlyRefusals = new Map();
  #outage = { until: 0 };

  constructor(options) {
    this.#options = options;
    this.isPerKey = options.per === 'key';
    this.refuses = options.whenOpen !== 'wait';
  }

  get areAllClosed() {
    return [...this.#byScope.values()].every(({ state }) => state === 'closed');
  }

  /** Between rounds, so that the script's own tables do not pass for a leak. */
  forgetClosed() {
    for (const [scope, { state }] of this.#byScope) if (state === 'closed') this.#byScope.delete(scope);
  }

  /** Without a key, every task fails. */
  beginOutage(until, key) {
    this.#outage = { until, key };
  }

  isDown(key, now) {
    return now < this.#outage.until && (this.#outage.key ?? key) === key;
  }

  onEvent({ key, state }, now) {
    if (this.isPerKey !== (key !== undefined)) fail('a `breaker` event has a wrong key', { key, state });
    const before = this.#byScope.get(key) ?? UNTRIED;
    const lasted = now - before.notBefore + ROUNDING;
    const isForgotten = this.isPerKey && state === 'closed' && before !== UNTRIED && lasted >= MEMORY;
    if (!NEXT_STATES[before.state].includes(state) && !isForgotten)
      fail('a breaker skipped or repeated a state', { key, from: before.state, to: state });
    if (state === 'half-open' && lasted < this.#options.openFor)
      fail('a breaker let a probe through too soon', { key, lasted, ...this.#options });
    if (isRecent(this.#earlyRefusals.get(key))) this.#earlyRefusals.delete(key);
    hit('breaker', before.state === 'half-open' && state === 'open' ? 'reopened' : state);
    this.#byScope.set(key, { state, turn: currentTurn(), notBefore: earliestDecision() });
  }

  checkStart(call, key, now) {
    const circuit = this.#circuitOf(key);
    if (circuit.state === 'closed') return;
    // The holder of a permit hears of it after the decisions that followed it.
    if (call.submission.isPermit && (circuit.turn === currentTurn() || call.context.signal.aborted)) return;
    if (circuit.state === 'open') fail('a task was called through an open breaker', { key, ...this.#options });
    for (let family = call.submission.parent; family; family = family.call.submission.parent) {
      if (family.call.probedIn === circuit.turn) return hit('breaker', 'joinedProbe');
    }
    const { probe, probedAt } = circuit;
    const isUndecided = probe && !probe.hasEnded && !probe.context.signal.aborted;
    if (isUndecided && now - probedAt < this.#options.openFor - ROUNDING)
      fail('a task was called beside a probe', { key, since: now - probedAt, ...this.#options });
    call.probedIn = circuit.turn;
    Object.assign(circuit, { probe: call, probedAt: earliestDecision() });
  }

  /** Of something that was submitted in that turn. */
  noteRefusal(key, submittedIn) {
    const { state, turn } = this.#circuitOf(key);
    if (this.isPerKey && key === undefined) fail('a breaker for each key refused a task without one');
    if (state === 'closed' && turn < submittedIn) this.#earlyRefusals.set(this.#scopeOf(key), currentTurn());
  }

  /** One may wait to be the probe. */
  checkWaiters(waiters) {
    const cutOff = waiters.filter(({ key }) => this.refuses && this.#circuitOf(key).state !== 'closed');
    if (new Set(cutOff.map(({ key }) => this.#scopeOf(key))).size < cutOff.length)
      fail('tasks wait behind a breaker that should refuse them', { waiters: cutOff.length, ...this.#options });
  }

  audit() {
    if (this.#earlyRefusals.size > 0) fail('a closed breaker refused a task', this.#earlyRefusals);
  }

  #scopeOf(key) {
    return this.isPerKey ? key : undefined;
  }

  #circuitOf(key) {
    return this.#byScope.get(this.#scopeOf(key)) ?? UNTRIED;
  }
}
