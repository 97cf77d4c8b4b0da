apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "enginebuild.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "enginebuild.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "enginebuild.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "enginebuild.name" . }}
      enableServiceLinks: false
      {{- range $field, $value := pick .Values.operator "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "enginebuild.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        {{- include "enginebuild.ids" . | nindent 8 }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: {{ .Values.operator.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [python3, -m, enginebuild_operator, "--lease={{ .Release.Namespace }}/{{ include "enginebuild.name" . }}"]
          env:
            - name: ENGINEBUILD_SETTINGS
              value: {{ include "enginebuild.settings" . | quote }}
          ports:
            - name: metrics
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.operator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
