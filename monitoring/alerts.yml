# Prometheus alert rules for `spillway/prometheus`. The thresholds are starting points: fit them to your service.
# Each rule joins all the replicas of a job. docs/operating.md says what to change when one fires.
groups:
  - name: spillway
    rules:
      - alert: SpillwayRefusals
        expr: |
          sum by (job, pool) (rate(spillway_tasks_settled_total{outcome=~"refused|evicted|expired"}[5m]))
            / sum by (job, pool) (rate(spillway_tasks_settled_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.pool }} turns away {{ $value | humanizePercentage }} of its tasks'

      # The wait histogram misses this: it counts a task only once the task has started.
      - alert: SpillwayOldestWaitGrowing
        expr: |
          max by (job, pool) (
            spillway_oldest_wait_seconds > 10 and deriv(spillway_oldest_wait_seconds[5m]) > 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A task has waited {{ $value | humanizeDuration }} in {{ $labels.pool }}, and the wait is growing'

      # A refused task is both submitted and settled, so the difference is the growth of the backlog.
      - alert: SpillwayFallingBehind
        expr: |
          sum by (job, pool) (rate(spillway_tasks_submitted_total[5m]))
            > 1.1 * sum by (job, pool) (rate(spillway_tasks_settled_total[5m]))
          and sum by (job, pool) (spillway_tasks_queued) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Tasks arrive in {{ $labels.pool }} faster than they end'

      - alert: SpillwayTimeouts
        expr: |
          sum by (job, pool) (rate(spillway_tasks_settled_total{outcome="timedOut"}[5m]))
            / sum by (job, pool) (rate(spillway_tasks_settled_total{outcome=~"fulfilled|failed|timedOut"}[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of the tasks that {{ $labels.pool }} runs time out'

      - alert: SpillwayRetrySurge
        expr: |
          sum by (job, pool) (rate(spillway_retries_total[5m]))
            / sum by (job, pool) (rate(spillway_task_wait_seconds_count[5m])) > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Retries add {{ $value | humanizePercentage }} to the calls that {{ $labels.pool }} makes'

      # By kind, because a rare kind can fail every time and leave the pool's ratio low. One failure is not a pattern.
      - alert: SpillwayKindFailing
        expr: |
          sum by (job, pool, kind) (rate(spillway_tasks_settled_total{outcome="failed"}[5m]))
            / sum by (job, pool, kind) (rate(spillway_tasks_settled_total{outcome=~"fulfilled|failed|timedOut"}[5m])) > 0.25
          and sum by (job, pool, kind) (increase(spillway_tasks_settled_total{outcome="failed"}[5m])) >= 3
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value | humanizePercentage }} of {{ $labels.kind }} tasks fail in {{ $labels.pool }}'

      # Half-open counts too, or each failed probe would start the two minutes again.
      - alert: SpillwayBreakerOpen
        expr: sum by (job, pool) (spillway_breaker_state{state!="closed"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'The breaker of {{ $labels.pool }} is open in {{ $value }} of its replicas'

      - alert: SpillwayKeyBreakersOpen
        expr: max by (job, pool) (spillway_breaker_open_keys) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The breaker of {{ $labels.pool }} is open for {{ $value }} of its keys'

      # An average, because use dips each time that old starts leave the window. Each replica has a quota of its own.
      - alert: SpillwayQuotaSpent
        expr: max by (job, pool, quota) (avg_over_time(spillway_quota_used[5m]) / spillway_quota_limit) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.pool }} uses {{ $value | humanizePercentage }} of its quota {{ $labels.quota }}'

      # Over all jobs, as the quota is. Each pool repeats the use of its process, so only one of them is counted.
      # The limit must also hold tasks back: the replicas of a processLimit add up to more than one quota without harm.
      - alert: SpillwaySharedQuotaSpent
        expr: |
          sum by (shared, quota) (max without (pool) (avg_over_time(spillway_shared_quota_used[5m])))
            / max by (shared, quota) (spillway_shared_quota_limit) > 0.9
          and on (shared) (
            spillway_shared_held and ignoring (shared, blocker) (
              rate(spillway_blocked_seconds_total{blocker="shared"}[5m]) > 0.1
              or rate(spillway_tasks_turned_away_total{blocker="shared"}[5m]) > 0
            )
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.shared }} uses {{ $value | humanizePercentage }} of its quota {{ $labels.quota }}'

      - alert: SpillwayRedisFallback
        expr: sum by (job, shared) (1 - min without (pool) (spillway_shared_available)) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.shared }} cannot reach Redis from {{ $value }} of its replicas'
