groups:
  - name: enginebuild
    rules:
      - alert: EngineBuildFailed
        expr: max by (namespace, name, reason) (enginebuild_build_state{state="failed"}) == 1
        labels:
          severity: warning
        annotations:
          summary: "EngineBuild {{ $labels.namespace }}/{{ $labels.name }} failed: {{ $labels.reason }}"
          description: >-
            For the cause and the fix, run `kubectl describe enginebuild -n {{ $labels.namespace }} {{ $labels.name }}`.
            Any edit of its spec starts the build again.
