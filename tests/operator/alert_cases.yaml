# For `promtool test rules`.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: a failure alerts once through an outage and an overlap of leaders, and only for its own release
    interval: 1m
    input_series:
      - series: enginebuild_build_state{job="enginebuild-operator", instance="a", namespace="n", name="b", state="failed", reason="StorageFull"}
        values: _ 1 1 stale _ _ 1 stale
      - series: enginebuild_build_state{job="enginebuild-operator", instance="b", namespace="n", name="b", state="failed", reason="StorageFull"}
        values: _ _ _ _ _ _ 1 1 stale
      - series: enginebuild_build_state{job="other", namespace="m", name="b", state="failed", reason="StorageFull"}
        values: 1x12
      - {series: 'enginebuild_resources{job="enginebuild-operator"}', values: 0 1 1 stale _ _ 1 1 0 stale}
      - {series: 'enginebuild_resources{job="other"}', values: 1x12}
    alert_rule_test:
      - {alertname: EngineBuildFailed, eval_time: 0m}
      - alertname: EngineBuildFailed
        eval_time: 1m
        exp_alerts: &failed
          - exp_labels: {job: enginebuild-operator, namespace: n, name: b, reason: StorageFull, severity: warning}
            exp_annotations:
              summary: "EngineBuild n/b failed: StorageFull"
              description: For the cause and the fix, run `kubectl describe enginebuild -n n b`. Any edit of its spec starts the build again.
              runbook_url: docs/monitoring.md#enginebuildfailed
      - {alertname: EngineBuildFailed, eval_time: 5m, exp_alerts: *failed}
      - {alertname: EngineBuildFailed, eval_time: 6m, exp_alerts: *failed}
      - {alertname: EngineBuildFailed, eval_time: 8m}
      - {alertname: EngineBuildFailed, eval_time: 11m}

  - name: look-ups alert once they have failed for an hour, through an outage too
    interval: 1m
    input_series:
      - {series: 'enginebuild_build_refresh_failed{job="enginebuild-operator", namespace="n", name="b"}', values: 1x29 stale _x9 1x29 0x9}
      - {series: 'enginebuild_build_refresh_failed{job="enginebuild-operator", namespace="n", name="brief"}', values: 1x19 0x9 stale _x9 1x39}
      - {series: 'enginebuild_resources{job="enginebuild-operator"}', values: 1x29 stale _x9 1x39}
    alert_rule_test:
      - {alertname: EngineBuildRefreshFailing, eval_time: 59m}
      - alertname: EngineBuildRefreshFailing
        eval_time: 61m
        exp_alerts:
          - exp_labels: {job: enginebuild-operator, namespace: n, name: b, severity: warning}
            exp_annotations:
              summary: EngineBuild n/b cannot look at its sources
              description: New weights are not noticed. For the cause, run `enginebuild status -n n b`.
              runbook_url: docs/monitoring.md#enginebuildrefreshfailing
      - {alertname: EngineBuildRefreshFailing, eval_time: 75m}

  - name: stuck is neither slow progress, a new stage nor a queue, and an outage resets no clock
    interval: 1m
    input_series:
      - series: enginebuild_build_state{job="enginebuild-operator", namespace="n", name="stuck", state="working", reason="Building"}
        values: 1x49 stale _x9 1x40 stale
      - series: enginebuild_build_state{job="enginebuild-operator", namespace="n", name="slow", state="working", reason="Converting"}
        values: 1x49 stale _x9 1x190
      - series: enginebuild_build_progress_ratio{job="enginebuild-operator", namespace="n", name="slow"}
        values: 0x39 0.1x69 0.2x69 0.3x69
      - series: enginebuild_build_state{job="enginebuild-operator", namespace="n", name="staged", state="working", reason="Converting"}
        values: 1x49 stale
      - series: enginebuild_build_state{job="enginebuild-operator", namespace="n", name="staged", state="working", reason="Building"}
        values: _x60 1x60 stale
      - series: enginebuild_build_state{job="enginebuild-operator", namespace="n", name="queued", state="working", reason="Queued"}
        values: 1x49 stale _x9 1x185 stale
      - {series: 'enginebuild_resources{job="enginebuild-operator"}', values: 1x49 stale _x9 1x190}
    alert_rule_test:
      - {alertname: EngineBuildStuck, eval_time: 89m}
      - alertname: EngineBuildStuck
        eval_time: 91m
        exp_alerts:
          - exp_labels: {job: enginebuild-operator, namespace: n, name: stuck, reason: Building, severity: warning}
            exp_annotations:
              summary: "EngineBuild n/stuck makes no progress: Building"
              description: It may be holding GPUs. Run `kubectl describe enginebuild -n n stuck`. Setting spec.suspend frees them.
              runbook_url: docs/monitoring.md#enginebuildstuck
      - {alertname: EngineBuildStuck, eval_time: 105m}
      - {alertname: EngineBuildQueuedTooLong, eval_time: 239m}
      - alertname: EngineBuildQueuedTooLong
        eval_time: 241m
        exp_alerts:
          - exp_labels: {job: enginebuild-operator, namespace: n, name: queued, severity: warning}
            exp_annotations:
              summary: EngineBuild n/queued is still queued
              description: To see what it waits for, run `kubectl describe enginebuild -n n queued`.
              runbook_url: docs/monitoring.md#enginebuildqueuedtoolong
      - {alertname: EngineBuildQueuedTooLong, eval_time: 248m}

  - name: the failure rate needs five failures, leaves out cancelled builds, and ends when most succeed
    interval: 1m
    input_series:
      - {series: 'enginebuild_builds_total{job="enginebuild-operator", result="failed"}', values: 0x59 2x29 2+3x60 182x60}
      - {series: 'enginebuild_builds_total{job="enginebuild-operator", result="succeeded"}', values: 0x89 0+1x60 60+20x60}
      - {series: 'enginebuild_builds_total{job="enginebuild-operator", result="cancelled"}', values: 0+9x210}
    alert_rule_test:
      - {alertname: EngineBuildHighFailureRate, eval_time: 85m}
      - alertname: EngineBuildHighFailureRate
        eval_time: 150m
        exp_alerts:
          - exp_labels: {job: enginebuild-operator, severity: warning}
            exp_annotations:
              summary: 75% of the last hour's EngineBuilds failed
              description: Run `kubectl get enginebuilds -A`, and look for a reason that many of them share.
              runbook_url: docs/monitoring.md#enginebuildhighfailurerate
      - {alertname: EngineBuildHighFailureRate, eval_time: 170m}

  - name: down means no leader, whether or not a standby is up
    interval: 1m
    input_series:
      - {series: 'enginebuild_leader{job="enginebuild-operator", instance="a"}', values: 1x4 stale}
      - {series: 'enginebuild_leader{job="enginebuild-operator", instance="b"}', values: 0x6 1x9 0x9 stale _x9 1}
      - {series: 'enginebuild_leader{job="other"}', values: 1x40}
    alert_rule_test:
      - {alertname: EngineBuildOperatorDown, eval_time: 6m}
      - {alertname: EngineBuildOperatorDown, eval_time: 15m}
      - alertname: EngineBuildOperatorDown
        eval_time: 23m
        exp_alerts: &down
          - exp_labels: {job: enginebuild-operator, severity: critical}
            exp_annotations:
              summary: No replica of enginebuild-operator is up and leading
              description: No build starts or ends, and stuck jobs keep their GPUs. Run `kubectl get pods -A -l app.kubernetes.io/name=enginebuild`.
              runbook_url: docs/monitoring.md#enginebuildoperatordown
      - {alertname: EngineBuildOperatorDown, eval_time: 29m, exp_alerts: *down}
      - {alertname: EngineBuildOperatorDown, eval_time: 38m}

  - name: a standby that lists does not hide a leader that does not
    interval: 1m
    input_series:
      - {series: 'enginebuild_leader{job="enginebuild-operator", instance="a"}', values: 1x40}
      - {series: 'enginebuild_leader{job="enginebuild-operator", instance="b"}', values: 0x40}
      - {series: 'enginebuild_last_sync_timestamp_seconds{job="enginebuild-operator", instance="a"}', values: 0+60x5 300x24 1860}
      - {series: 'enginebuild_last_sync_timestamp_seconds{job="enginebuild-operator", instance="b"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: EngineBuildOperatorNotSyncing, eval_time: 24m}
      - alertname: EngineBuildOperatorNotSyncing
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: enginebuild-operator, severity: critical}
            exp_annotations:
              summary: The leader of enginebuild-operator has not listed the builds for over 15 minutes
              description: Statuses may be out of date. Look for "Cannot list" in its log.
              runbook_url: docs/monitoring.md#enginebuildoperatornotsyncing
      - {alertname: EngineBuildOperatorNotSyncing, eval_time: 32m}

  - name: a few reconciles may fail
    interval: 1m
    input_series:
      - {series: 'enginebuild_reconciles_total{job="enginebuild-operator"}', values: 0+10x70}
      - {series: 'enginebuild_reconcile_errors_total{job="enginebuild-operator"}', values: 0+1x29 30+5x40}
    alert_rule_test:
      - {alertname: EngineBuildReconcileErrors, eval_time: 30m}
      - alertname: EngineBuildReconcileErrors
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: enginebuild-operator, severity: warning}
            exp_annotations:
              summary: 50% of the reconciles of enginebuild-operator fail
              description: Some builds do not advance. The leader's log has the errors.
              runbook_url: docs/monitoring.md#enginebuildreconcileerrors
