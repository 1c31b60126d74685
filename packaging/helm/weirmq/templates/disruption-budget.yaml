{{- /* For a single node it would only keep its machine from ever being drained. */}}
{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "weirmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirmq.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "weirmq.selector" . | nindent 6 }}
{{- end }}
