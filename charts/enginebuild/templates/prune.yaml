{{- /* A claim can be mounted only in its own namespace, so each workspace gets a CronJob there. */}}
{{- range $workspace := .Values.prune.workspaces }}
{{- $name := printf "enginebuild-prune-%s" (sha256sum $workspace.claimName | trunc 8) }}
{{- $metadata := dict "name" $name "namespace" $workspace.namespace "labels" (dict "app.kubernetes.io/name" "enginebuild" "app.kubernetes.io/component" "prune") }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
{{- range $user := prepend (default list $workspace.sharedWith) $workspace }}
{{- $rights := deepCopy $metadata }}
{{- if or (ne $user.namespace $workspace.namespace) (ne $user.claimName $workspace.claimName) }}
{{- $whose := printf "%s/%s" $workspace.namespace $user.claimName | sha256sum | trunc 8 }}
{{- $rights = merge (dict "name" (printf "%s-%s" $name $whose) "namespace" $user.namespace) $rights }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $rights }}
rules:
  - {apiGroups: [enginebuild.dev], resources: [enginebuilds], verbs: [list]}
  # The claim's uid shows that this is the cluster whose builds used the workspace.
  - {apiGroups: [""], resources: [persistentvolumeclaims], resourceNames: [{{ $user.claimName | quote }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $rights }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $rights.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $workspace.namespace | quote }}}
{{- end }}
---
# kubectl finds a pod's own credentials only when it is given no request timeout.
apiVersion: v1
kind: ConfigMap
metadata: {{ toJson $metadata }}
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: pod
    contexts: [{name: pod, context: {cluster: pod, user: pod}}]
    clusters:
      - name: pod
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users: [{name: pod, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {{ toJson $metadata }}
spec:
  schedule: {{ $.Values.prune.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        metadata:
          labels: {{ toJson $metadata.labels }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ $name }}
          imagePullSecrets: {{ toJson (default list $workspace.imagePullSecrets) }}
          # The volume may be a GPU node's own disk.
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            {{- range $.Values.gpu.profiles }}
            {{- range .tolerations }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
          securityContext:
            runAsNonRoot: true
            {{- include "enginebuild.ids" $ | nindent 12 }}
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: prune
              image: {{ $.Values.builder.cpuImage | quote }}
              imagePullPolicy: {{ $.Values.imagePullPolicy }}
              command:
                - enginebuild
                - cache
                - prune
                - --workspace=/workspace
                - --kubeconfig=/etc/enginebuild/kube/kubeconfig
                {{- with $workspace.olderThan }}
                - --older-than={{ . }}
                {{- end }}
                {{- with $workspace.maxSize }}
                - --max-size={{ . }}
                {{- end }}
              resources:
                requests: {cpu: 50m, memory: 128Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: workspace, mountPath: /workspace}
                - {name: kubeconfig, mountPath: /etc/enginebuild/kube}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: workspace, persistentVolumeClaim: {claimName: {{ $workspace.claimName | quote }}}}
            - {name: kubeconfig, configMap: {name: {{ $name }}}}
            - {name: tmp, emptyDir: {}}
{{- end }}
