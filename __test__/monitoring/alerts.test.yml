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
