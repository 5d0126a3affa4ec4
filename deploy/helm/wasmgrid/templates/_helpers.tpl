{{/* Leaves room for a suffix within 63 characters. */}}
{{- define "wasmgrid.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "wasmgrid.tokenSecret" -}}
{{ .Values.tokenSecret | default (printf "%s-token" (include "wasmgrid.name" .)) }}
{{- end }}

{{/* Takes the root and the component. */}}
{{- define "wasmgrid.labels" -}}
app.kubernetes.io/name: wasmgrid
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* What both kinds of pod have. It ends in the list of volumes. */}}
{{- define "wasmgrid.pod" -}}
serviceAccountName: {{ .Values.serviceAccountName | quote }}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
volumes:
  - { name: scratch, emptyDir: { sizeLimit: {{ .Values.worker.scratchSize | quote }} } }
  {{- with .Values.sharedVolumeClaim }}
  - { name: shared, persistentVolumeClaim: { claimName: {{ quote . }} } }
  {{- end }}
{{- end }}

{{/* What both containers have, given the root and a token's Secret. It ends in the list of mounts. */}}
{{- define "wasmgrid.container" -}}
{{- $root := first . -}}
image: {{ printf "%s:%s" $root.Values.image.repository (toString ($root.Values.image.tag | default $root.Chart.AppVersion)) | quote }}
command: [wasmgrid]
env:
  - name: WASMGRID_TOKEN
    valueFrom: { secretKeyRef: { name: {{ last . | quote }}, key: token } }
  - name: POD_NAME
    valueFrom: { fieldRef: { fieldPath: metadata.name } }
  - { name: WASMGRID_COORDINATOR, value: "https://{{ include "wasmgrid.name" $root }}-coordinator:7420" }
  - { name: WASMGRID_CACHE_DIR, value: /tmp/wasmgrid }
  {{- range $name, $value := $root.Values.env }}
  - { name: {{ quote $name }}, value: {{ quote $value }} }
  {{- end }}
{{- with $root.Values.credentialsSecret }}
envFrom:
  - secretRef: { name: {{ quote . }} }
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
volumeMounts:
  - { name: scratch, mountPath: /tmp }
  {{- if $root.Values.sharedVolumeClaim }}
  - { name: shared, mountPath: /data }
  {{- end }}
{{- end }}
