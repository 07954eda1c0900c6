# Run with `promtool test rules alerts.test.yml`. Each case has one pool that must alert, beside others that must not.
rule_files: [../../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: refusals of every sort add up across replicas
    interval: 1m
    input_series:
      - series: 'spillway_tasks_settled_total{pool="full", instance="a", outcome="fulfilled"}'
        values: '0+90x20'
      - series: 'spillway_tasks_settled_total{pool="full", instance="a", outcome="refused"}'
        values: '0+4x20'
      - series: 'spillway_tasks_settled_total{pool="full", instance="b", outcome="evicted"}'
        values: '0+3x20'
      - series: 'spillway_tasks_settled_total{pool="full", instance="b", outcome="expired"}'
        values: '0+3x20'
      - series: 'spillway_tasks_settled_total{pool="fine", outcome="fulfilled"}'
        values: '0+96x20'
      - series: 'spillway_tasks_settled_total{pool="fine", outcome="refused"}'
        values: '0+4x20'
      - series: 'spillway_tasks_settled_total{pool="idle", outcome="refused"}'
        values: '0+0x20'
    alert_rule_test:
      - { alertname: SpillwayRefusals, eval_time: 4m, exp_alerts: [] }
      - alertname: SpillwayRefusals
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: full, severity: critical }
            exp_annotations: { summary: 'full turns away 10% of its tasks' }

  - name: a long wait that grows, but not one that is short or shrinking
    interval: 1m
    input_series:
      - series: 'spillway_oldest_wait_seconds{pool="stuck"}'
        values: '0+60x20'
      - series: 'spillway_oldest_wait_seconds{pool="short"}'
        values: '0+0.1x20'
      - series: 'spillway_oldest_wait_seconds{pool="draining"}'
        values: '600-20x20'
    alert_rule_test:
      - { alertname: SpillwayOldestWaitGrowing, eval_time: 4m, exp_alerts: [] }
      - alertname: SpillwayOldestWaitGrowing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: stuck, severity: warning }
            exp_annotations: { summary: 'A task has waited 15m 0s in stuck, and the wait is growing' }

  - name: arrivals above completions, but not a long queue that holds steady
    interval: 1m
    input_series:
      - series: 'spillway_tasks_submitted_total{pool="behind"}'
        values: '0+100x20'
      - series: 'spillway_tasks_settled_total{pool="behind", outcome="fulfilled"}'
        values: '0+80x20'
      - series: 'spillway_tasks_queued{pool="behind"}'
        values: '0+20x20'
      - series: 'spillway_tasks_submitted_total{pool="steady"}'
        values: '0+100x20'
      - series: 'spillway_tasks_settled_total{pool="steady", outcome="fulfilled"}'
        values: '0+80x20'
      - series: 'spillway_tasks_settled_total{pool="steady", outcome="refused"}'
        values: '0+20x20'
      - series: 'spillway_tasks_queued{pool="steady"}'
        values: '50+0x20'
      - series: 'spillway_tasks_submitted_total{pool="roomy"}'
        values: '0+100x20'
      - series: 'spillway_tasks_settled_total{pool="roomy", outcome="fulfilled"}'
        values: '0+80x20'
      - series: 'spillway_tasks_queued{pool="roomy"}'
        values: '0+0x20'
    alert_rule_test:
      - { alertname: SpillwayFallingBehind, eval_time: 9m, exp_alerts: [] }
      - alertname: SpillwayFallingBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: behind, severity: warning }
            exp_annotations: { summary: 'Tasks arrive in behind faster than they end' }

  - name: timeouts, which refusals do not water down
    interval: 1m
    input_series:
      - series: 'spillway_tasks_settled_total{pool="slow", outcome="fulfilled"}'
        values: '0+90x20'
      - series: 'spillway_tasks_settled_total{pool="slow", outcome="timedOut"}'
        values: '0+10x20'
      - series: 'spillway_tasks_settled_total{pool="slow", outcome="refused"}'
        values: '0+900x20'
      - series: 'spillway_tasks_settled_total{pool="fine", outcome="fulfilled"}'
        values: '0+96x20'
      - series: 'spillway_tasks_settled_total{pool="fine", outcome="timedOut"}'
        values: '0+4x20'
    alert_rule_test:
      - { alertname: SpillwayTimeouts, eval_time: 4m, exp_alerts: [] }
      - alertname: SpillwayTimeouts
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: slow, severity: warning }
            exp_annotations: { summary: '10% of the tasks that slow runs time out' }

  - name: many retries for each task started
    interval: 1m
    input_series:
      - series: 'spillway_retries_total{pool="flaky"}'
        values: '0+50x20'
      - series: 'spillway_task_wait_seconds_count{pool="flaky"}'
        values: '0+100x20'
      - series: 'spillway_retries_total{pool="fine"}'
        values: '0+10x20'
      - series: 'spillway_task_wait_seconds_count{pool="fine"}'
        values: '0+100x20'
    alert_rule_test:
      - { alertname: SpillwayRetrySurge, eval_time: 4m, exp_alerts: [] }
      - alertname: SpillwayRetrySurge
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: flaky, severity: warning }
            exp_annotations: { summary: 'Retries add 50% to the calls that flaky makes' }

  - name: a rare kind that fails in a healthy pool, but not a stray failure
    interval: 1m
    input_series:
      - series: 'spillway_tasks_settled_total{pool="jobs", kind="report", outcome="fulfilled"}'
        values: '0+1000x20'
      - series: 'spillway_tasks_settled_total{pool="jobs", kind="report", outcome="failed"}'
        values: '0+10x20'
      - series: 'spillway_tasks_settled_total{pool="jobs", kind="refund", outcome="fulfilled"}'
        values: '0+2x20'
      - series: 'spillway_tasks_settled_total{pool="jobs", kind="refund", outcome="failed"}'
        values: '0+2x20'
      - series: 'spillway_tasks_settled_total{pool="jobs", kind="audit", outcome="failed"}'
        values: '0+0.25x20'
    alert_rule_test:
      - { alertname: SpillwayKindFailing, eval_time: 4m, exp_alerts: [] }
      - alertname: SpillwayKindFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: jobs, kind: refund, severity: critical }
            exp_annotations: { summary: '50% of refund tasks fail in jobs' }

  - name: a breaker that stays open between its probes, but not one that closes again
    interval: 1m
    input_series:
      - series: 'spillway_breaker_state{pool="down", state="open"}'
        values: '1 0 1 0 1'
      - series: 'spillway_breaker_state{pool="down", state="half-open"}'
        values: '0 1 0 1 0'
      - series: 'spillway_breaker_state{pool="blip", state="open"}'
        values: '1 0 0 1 1'
      - series: 'spillway_breaker_state{pool="fine", state="closed"}'
        values: '1+0x4'
    alert_rule_test:
      - { alertname: SpillwayBreakerOpen, eval_time: 1m, exp_alerts: [] }
      - alertname: SpillwayBreakerOpen
        eval_time: 4m
        exp_alerts:
          - exp_labels: { pool: down, severity: critical }
            exp_annotations: { summary: 'The breaker of down is open in 1 of its replicas' }

  - name: keys whose breakers stay open
    interval: 1m
    input_series:
      - series: 'spillway_breaker_open_keys{pool="hosts", instance="a"}'
        values: '3+0x20'
      - series: 'spillway_breaker_open_keys{pool="hosts", instance="b"}'
        values: '2+0x20'
      - series: 'spillway_breaker_open_keys{pool="fine"}'
        values: '0+0x20'
    alert_rule_test:
      - { alertname: SpillwayKeyBreakersOpen, eval_time: 14m, exp_alerts: [] }
      - alertname: SpillwayKeyBreakersOpen
        eval_time: 16m
        exp_alerts:
          - exp_labels: { pool: hosts, severity: warning }
            exp_annotations: { summary: 'The breaker of hosts is open for 3 of its keys' }

  - name: one replica's spent quota, but not a short burst
    interval: 1m
    input_series:
      - series: 'spillway_quota_used{pool="llm", quota="tokens", instance="a"}'
        values: '95+0x20'
      - series: 'spillway_quota_limit{pool="llm", quota="tokens", instance="a"}'
        values: '100+0x20'
      - series: 'spillway_quota_used{pool="llm", quota="tokens", instance="b"}'
        values: '5+0x20'
      - series: 'spillway_quota_limit{pool="llm", quota="tokens", instance="b"}'
        values: '100+0x20'
      - series: 'spillway_quota_used{pool="burst", quota="tokens"}'
        values: '10+0x12 100+0x7'
      - series: 'spillway_quota_limit{pool="burst", quota="tokens"}'
        values: '100+0x20'
    alert_rule_test:
      - { alertname: SpillwayQuotaSpent, eval_time: 4m, exp_alerts: [] }
      - alertname: SpillwayQuotaSpent
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: llm, quota: tokens, severity: warning }
            exp_annotations: { summary: 'llm uses 95% of its quota tokens' }

  - name: a shared quota that replicas spend together, but not one counted twice, or one that holds nothing back
    interval: 1m
    input_series:
      - series: 'spillway_shared_quota_used{shared="spent", quota="tokens", pool="chat", instance="a"}'
        values: '50+0x20'
      - series: 'spillway_shared_quota_limit{shared="spent", quota="tokens", pool="chat", instance="a"}'
        values: '100+0x20'
      - series: 'spillway_shared_held{shared="spent", pool="chat", instance="a"}'
        values: '1+0x20'
      - series: 'spillway_blocked_seconds_total{blocker="shared", pool="chat", instance="a"}'
        values: '0+60x20'
      - series: 'spillway_shared_quota_used{shared="spent", quota="tokens", pool="chat", instance="b"}'
        values: '45+0x20'
      - series: 'spillway_shared_quota_used{shared="half", quota="tokens", pool="one", instance="a"}'
        values: '50+0x20'
      - series: 'spillway_shared_quota_limit{shared="half", quota="tokens", pool="one", instance="a"}'
        values: '100+0x20'
      - series: 'spillway_shared_held{shared="half", pool="one", instance="a"}'
        values: '1+0x20'
      - series: 'spillway_blocked_seconds_total{blocker="shared", pool="one", instance="a"}'
        values: '0+60x20'
      - series: 'spillway_shared_quota_used{shared="half", quota="tokens", pool="two", instance="a"}'
        values: '50+0x20'
      - series: 'spillway_shared_quota_used{shared="local", quota="tokens", pool="own", instance="a"}'
        values: '50+0x20'
      - series: 'spillway_shared_quota_limit{shared="local", quota="tokens", pool="own", instance="a"}'
        values: '100+0x20'
      - series: 'spillway_shared_held{shared="local", pool="own", instance="a"}'
        values: '1+0x20'
      - series: 'spillway_blocked_seconds_total{blocker="shared", pool="own", instance="a"}'
        values: '0+0x20'
      - series: 'spillway_shared_quota_used{shared="local", quota="tokens", pool="own", instance="b"}'
        values: '50+0x20'
    alert_rule_test:
      - { alertname: SpillwaySharedQuotaSpent, eval_time: 4m, exp_alerts: [] }
      - alertname: SpillwaySharedQuotaSpent
        eval_time: 15m
        exp_alerts:
          - exp_labels: { shared: spent, quota: tokens, severity: warning }
            exp_annotations: { summary: 'spent uses 95% of its quota tokens' }

  - name: a replica that has lost Redis, however many pools it has
    interval: 1m
    input_series:
      - series: 'spillway_shared_available{shared="db", pool="reads", instance="a"}'
        values: '0+0x5'
      - series: 'spillway_shared_available{shared="db", pool="writes", instance="a"}'
        values: '0+0x5'
      - series: 'spillway_shared_available{shared="db", pool="reads", instance="b"}'
        values: '1+0x5'
      - series: 'spillway_shared_available{shared="blip", pool="other", instance="a"}'
        values: '1 1 1 0 1'
    alert_rule_test:
      - { alertname: SpillwayRedisFallback, eval_time: 0m, exp_alerts: [] }
      - alertname: SpillwayRedisFallback
        eval_time: 3m
        exp_alerts:
          - exp_labels: { shared: db, severity: critical }
            exp_annotations: { summary: 'db cannot reach Redis from 1 of its replicas' }
