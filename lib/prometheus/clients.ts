// The two Prometheus clients. An app may have either, so neither is imported, nor named in a type.

/** A `Registry` of `prom-client` or `@prometheus-io/client`. */
export interface PrometheusRegistry {
  getSingleMetric(name: string): unknown;
  registerMetric(metric: never): void;
  removeSingleMetric(name: string): void;
}

interface Client {
  register: PrometheusRegistry;
}

/** Of each client that is installed: which of them the app serves cannot be known. */
export function globalRegistries(): PrometheusRegistry[] {
  const registries = new Set<PrometheusRegistry>();
  const failures: unknown[] = [];
  /* eslint-disable @typescript-eslint/no-require-imports -- Bundlers take a literal `require` in a `try` as optional. */
  try {
    registries.add((require('prom-client') as Client).register);
  } catch (error) {
    failures.push(error);
  }
  try {
    registries.add((require('@prometheus-io/client') as Client).register);
  } catch (error) {
    failures.push(error);
  }
  /* eslint-enable @typescript-eslint/no-require-imports */
  if (registries.size > 0) return [...registries];
  throw new AggregateError(
    failures,
    'Expected a `registry`, got none, and neither prom-client nor @prometheus-io/client could be loaded. ' +
      'Install one of them, or pass its Registry.',
  );
}
