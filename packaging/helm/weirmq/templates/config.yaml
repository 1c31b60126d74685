apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "weirmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirmq.labels" . | nindent 4 }}
data:
  weirmq.conf: {{ .Values.config | toJson }}
