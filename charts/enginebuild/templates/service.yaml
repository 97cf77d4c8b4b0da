apiVersion: v1
kind: Service
metadata:
  {{- include "enginebuild.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "enginebuild.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
