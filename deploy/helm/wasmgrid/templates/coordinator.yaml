{{- $store := required "set `store` to an s3:// URL, or to a directory in /data" .Values.store }}
{{- if not (or (regexMatch "^(s3|gs|az)://" $store) (and .Values.sharedVolumeClaim (hasPrefix "/data/" $store))) }}
{{- fail "a `store` that is a directory must be in /data, with `sharedVolumeClaim` set" }}
{{- end }}
{{- $labels := include "wasmgrid.labels" (list . "coordinator") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "wasmgrid.name" . }}-coordinator
  labels: {{- $labels | nindent 4 }}
spec:
  # Its state is in the store, and a second one would depose the first.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "wasmgrid.pod" . | nindent 6 }}
        {{- with .Values.coordinator.tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
      containers:
        - name: coordinator
          {{- include "wasmgrid.container" (list . (include "wasmgrid.tokenSecret" .)) | nindent 10 }}
            {{- if .Values.coordinator.tlsSecret }}
            - { name: tls, mountPath: /tls, readOnly: true }
            {{- end }}
          args:
            - coordinator
            - {{ printf "--store=%s" $store | quote }}
            - --listen=0.0.0.0:7420
            {{- if .Values.coordinator.tlsSecret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
          ports:
            - { name: https, containerPort: 7420 }
          # It answers once it has read its log.
          startupProbe:
            httpGet: &health { scheme: HTTPS, port: https, path: /healthz }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe: { httpGet: *health, periodSeconds: 5, timeoutSeconds: 5 }
          livenessProbe: { httpGet: *health, periodSeconds: 20, timeoutSeconds: 10 }
          resources: {{ toJson .Values.coordinator.resources }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "wasmgrid.name" . }}-coordinator
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ .Values.coordinator.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: https, port: 7420, targetPort: https }
