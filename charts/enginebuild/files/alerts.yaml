# A plain rule file, for a scrape job named enginebuild-operator. The chart's PrometheusRule is made from it.
#
# Only the leader reports builds, and enginebuild_resources shows that one does. Meanwhile, the `or` of each alert
# about a build repeats its last verdict, so that a restart or a failover neither resolves it nor resets its `for`.
groups:
  - name: enginebuild
    rules:
      - alert: EngineBuildFailed
        expr: |
          max by (job, namespace, name, reason) (
            enginebuild_build_state{job="enginebuild-operator", state="failed"}
            or (ALERTS{job="enginebuild-operator", alertname="EngineBuildFailed"} unless on (job) enginebuild_resources)
          )
        labels:
          severity: warning
        annotations:
          summary: "EngineBuild {{ $labels.namespace }}/{{ $labels.name }} failed: {{ $labels.reason }}"
          description: >-
            For the cause and the fix, run `kubectl describe enginebuild -n {{ $labels.namespace }} {{ $labels.name }}`.
            Any edit of its spec starts the build again.
          runbook_url: docs/monitoring.md#enginebuildfailed

      - alert: EngineBuildRefreshFailing
        expr: |
          max by (job, namespace, name) (
            enginebuild_build_refresh_failed{job="enginebuild-operator"} == 1
            or (ALERTS{job="enginebuild-operator", alertname="EngineBuildRefreshFailing"} unless on (job) enginebuild_resources)
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "EngineBuild {{ $labels.namespace }}/{{ $labels.name }} cannot look at its sources"
          description: >-
            New weights are not noticed. For the cause, run `enginebuild status -n {{ $labels.namespace }} {{ $labels.name }}`.
          runbook_url: docs/monitoring.md#enginebuildrefreshfailing

      - alert: EngineBuildStuck
        expr: |
          max by (job, namespace, name, reason) (
            (
              enginebuild_build_state{job="enginebuild-operator", state="working", reason!="Queued"}
              unless on (job, namespace, name) changes(enginebuild_build_progress_ratio[5m]) > 0
            )
            or (ALERTS{job="enginebuild-operator", alertname="EngineBuildStuck"} unless on (job) enginebuild_resources)
          )
        for: 90m
        labels:
          severity: warning
        annotations:
          summary: "EngineBuild {{ $labels.namespace }}/{{ $labels.name }} makes no progress: {{ $labels.reason }}"
          description: >-
            It may be holding GPUs. Run `kubectl describe enginebuild -n {{ $labels.namespace }} {{ $labels.name }}`.
            Setting spec.suspend frees them.
          runbook_url: docs/monitoring.md#enginebuildstuck

      - alert: EngineBuildQueuedTooLong
        expr: |
          max by (job, namespace, name) (
            enginebuild_build_state{job="enginebuild-operator", reason="Queued"}
            or (ALERTS{job="enginebuild-operator", alertname="EngineBuildQueuedTooLong"} unless on (job) enginebuild_resources)
          )
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: "EngineBuild {{ $labels.namespace }}/{{ $labels.name }} is still queued"
          description: >-
            To see what it waits for, run `kubectl describe enginebuild -n {{ $labels.namespace }} {{ $labels.name }}`.
          runbook_url: docs/monitoring.md#enginebuildqueuedtoolong

      - alert: EngineBuildHighFailureRate
        expr: |
          (sum by (job) (increase(enginebuild_builds_total{job="enginebuild-operator", result="failed"}[1h])) >= 5)
          / sum by (job) (increase(enginebuild_builds_total{job="enginebuild-operator", result!="cancelled"}[1h]))
          > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's EngineBuilds failed"
          description: Run `kubectl get enginebuilds -A`, and look for a reason that many of them share.
          runbook_url: docs/monitoring.md#enginebuildhighfailurerate

      - alert: EngineBuildOperatorDown
        expr: |
          absent(enginebuild_leader{job="enginebuild-operator"})
          or max by (job) (enginebuild_leader{job="enginebuild-operator"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No replica of {{ $labels.job }} is up and leading"
          description: >-
            No build starts or ends, and stuck jobs keep their GPUs.
            Run `kubectl get pods -A -l app.kubernetes.io/name=enginebuild`.
          runbook_url: docs/monitoring.md#enginebuildoperatordown

      - alert: EngineBuildOperatorNotSyncing
        expr: |
          time() - max by (job) (
            enginebuild_last_sync_timestamp_seconds{job="enginebuild-operator"} and enginebuild_leader == 1
          ) > 900
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The leader of {{ $labels.job }} has not listed the builds for over 15 minutes"
          description: Statuses may be out of date. Look for "Cannot list" in its log.
          runbook_url: docs/monitoring.md#enginebuildoperatornotsyncing

      - alert: EngineBuildReconcileErrors
        expr: |
          sum by (job) (rate(enginebuild_reconcile_errors_total{job="enginebuild-operator"}[10m]))
          / sum by (job) (rate(enginebuild_reconciles_total{job="enginebuild-operator"}[10m]))
          > 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reconciles of {{ $labels.job }} fail"
          description: Some builds do not advance. The leader's log has the errors.
          runbook_url: docs/monitoring.md#enginebuildreconcileerrors
