{{- $name := printf "%s-worker" (include "wasmgrid.name" .) }}
{{- $labels := include "wasmgrid.labels" (list . "worker") }}
{{- $worker := .Values.worker }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not $worker.autoscaling.enabled }}
  replicas: {{ $worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "wasmgrid.pod" . | nindent 6 }}
      # On SIGTERM a worker takes no more tasks, and exits when it has finished its own.
      terminationGracePeriodSeconds: {{ $worker.drainSeconds }}
      nodeSelector: {{ toJson $worker.nodeSelector }}
      tolerations: {{ toJson $worker.tolerations }}
      containers:
        # It has no port to probe. The coordinator watches its heartbeat.
        - name: worker
          {{- include "wasmgrid.container" (list . ($worker.tokenSecret | default (include "wasmgrid.tokenSecret" .))) | nindent 10 }}
          args: [worker, "--name=$(POD_NAME)", --reconnect-for=1h]
          resources: {{ toJson $worker.resources }}
{{- if $worker.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }} }
  minReplicas: {{ $worker.autoscaling.minReplicas }}
  maxReplicas: {{ $worker.autoscaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric:
          name: wasmgrid_backlog_tasks
          selector: { matchLabels: {{ toJson $worker.autoscaling.metricLabels }} }
        target: { type: AverageValue, averageValue: {{ quote $worker.autoscaling.backlogPerWorker }} }
{{- end }}
