// One call of a limited fetch, as one task. The task lasts until the body has arrived, but its caller is answered at the
// headers. Nothing can be tried again after that, so a failed response is held back for as long as it may be retried.
import type { RetryOptions, TaskContext, TaskOptions } from 'spillway';
import type { CooldownScope } from '../internal.js';
import { checkVerdict } from '../options/check.js';
import { exactPause } from '../options/cooldown.js';
import { COOLDOWN_MAX_DELAY, type RetryPolicy } from '../options/retry.js';
import { notify } from '../warnings.js';
import { Download } from './download.js';
import { pauseOf, remainingOf } from './headers.js';
import { type Input, Outgoing } from './request.js';
import { isFailure, ResponseError, withBody } from './response.js';
import { checkChosen, type Client } from './settings.js';

interface Caller {
  resolve(response: Response): void;
  reject(error: unknown): void;
}

export class Exchange {
  readonly #client: Client;
  readonly #request: Outgoing;
  readonly #options: TaskOptions;
  readonly #key: string;
  readonly #policy: RetryPolicy | undefined;
  readonly #maxDelay: number;
  readonly #scope: CooldownScope;
  /** Dropped with the answer, or the promise would keep a response that its caller has dropped. */
  #caller: Caller | undefined;
  /** The latest failure that was to be retried. The pool may still give up, and it is then the answer. */
  #heldBack: { error: ResponseError; download: Download | undefined } | undefined;
  #mayRetry = true;

  constructor(
    client: Client,
    input: Input,
    init: RequestInit | undefined,
    resolve: Caller['resolve'],
    reject: Caller['reject'],
  ) {
    const { options, port } = client;
    this.#client = client;
    this.#caller = { resolve, reject };
    this.#request = new Outgoing(input, init);
    this.#options = options === undefined ? {} : checkChosen(options(this.#request.describe()));
    const { key = this.#request.url.origin, retry } = this.#options;
    const { policy, maxDelay = COOLDOWN_MAX_DELAY } = port.retryOf(retry);
    this.#key = key;
    this.#policy = policy;
    this.#maxDelay = maxDelay;
    this.#scope = client.cooldown ?? policy?.cooldown ?? (port.isShared ? 'shared' : 'pool');
  }

  submit(): void {
    const retry = this.#policy === undefined ? 0 : this.#extend(this.#policy);
    const options = { ...this.#options, key: this.#key, signal: this.#request.signal, retry };
    this.#client.pool
      .run((context) => this.#attempt(context), options)
      .catch((error: unknown) => this.#onFailed(error));
  }

  #extend(policy: RetryPolicy): RetryOptions {
    const heldBack = (error: unknown) => (error === this.#heldBack?.error ? this.#heldBack?.error : undefined);
    return {
      ...policy,
      maxDelay: this.#maxDelay,
      cooldown: policy.cooldown && this.#scope,
      when: (error, attempt) => heldBack(error) !== undefined || this.#wantsRetry(error, attempt),
      after: (error) => {
        const headers = heldBack(error)?.response.headers;
        return exactPause(policy.after?.(error)) ?? (headers && pauseOf(headers));
      },
    };
  }

  #wantsRetry(error: unknown, attempt: number): boolean {
    const policy = this.#policy;
    if (policy === undefined || attempt > policy.retries || !this.#mayRetry) return false;
    return this.#request.canBeSentAgain && checkVerdict('retry.when', policy.when(error, attempt));
  }

  async #attempt(context: TaskContext): Promise<void> {
    const { signal, attempt } = context;
    this.#heldBack = undefined;
    const response = await this.#send(context);
    let error: ResponseError | undefined;
    let isHeldBack: boolean;
    try {
      // Another `fetch` may have ignored the signal.
      signal.throwIfAborted();
      this.#followLimits(response, context);
      error = isFailure(response) ? new ResponseError(response) : undefined;
      isHeldBack = error !== undefined && this.#wantsRetry(error, attempt);
    } catch (thrown) {
      // `retry.when` is not asked about its own error.
      if (!signal.aborted) this.#mayRetry = false;
      response.body?.cancel(thrown).catch(() => {});
      throw thrown;
    }
    const download = response.body ? new Download(response.body, signal, isHeldBack) : undefined;
    if (download !== undefined && error === undefined) this.#client.port.excuse(context, () => download.awaitsCaller);
    if (error !== undefined && isHeldBack) this.#heldBack = { error, download };
    else this.#answer(response, download);
    const failure = download && (await download.ended);
    if (error !== undefined) throw error;
    if (failure !== undefined) throw failure.error;
  }

  async #send(context: TaskContext): Promise<Response> {
    try {
      return await this.#request.send(this.#client.fetch, context.signal, (this.#policy?.retries ?? 0) > 0);
    } catch (error) {
      if (error instanceof TypeError && this.#request.isMalformed()) {
        this.#mayRetry = false;
        this.#client.port.excuse(context, () => true);
      }
      throw error;
    }
  }

  #followLimits({ status, headers }: Response, context: TaskContext): void {
    const { port, remaining } = this.#client;
    // The cooldown first, so that no waiter starts on what is reported.
    const pause = status === 429 || status === 503 ? pauseOf(headers) : undefined;
    if (pause !== undefined) port.coolDown(Math.min(pause, this.#maxDelay), this.#scope, this.#key);
    const amounts = remainingOf(headers, remaining);
    // A quota may have been taken away since, which is no reason to lose a response.
    if (amounts !== undefined) notify('`remaining`', context.reportRemaining, [amounts]);
  }

  #answer(response: Response, download: Download | undefined): void {
    this.#mayRetry = false;
    this.#caller?.resolve(download === undefined ? response : withBody(response, download.open(this.#request.signal)));
    this.#caller = undefined;
  }

  #onFailed(error: unknown): void {
    const heldBack = this.#heldBack;
    if (heldBack !== undefined && error === heldBack.error)
      return this.#answer(heldBack.error.response, heldBack.download);
    if (this.#request.signal?.aborted) this.#request.cancelIfUnsent(error);
    this.#caller?.reject(error);
  }
}
