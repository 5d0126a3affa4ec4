{{- if not .Values.tokenSecret }}
{{- $name := include "wasmgrid.tokenSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "wasmgrid.labels" (list . "coordinator") | nindent 4 }}
data:
  # An upgrade keeps the token that is there.
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
