{{- if .Values.monitoring.enabled }}
{{- $name := include "weirmq.name" . }}
{{- $labels := merge (include "weirmq.labels" . | fromYaml) .Values.monitoring.labels }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "weirmq.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      relabelings:
        - { targetLabel: job, replacement: "{{ .Release.Namespace }}/{{ $name }}" }
        # A pod keeps its name, and not its address.
        - { targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name] }
{{- with .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
{{- /* Narrowed to this release, so that two releases do not both alert on each. */}}
spec: {{- replace `job=~".*weirmq.*"` (printf `job="%s/%s"` $.Release.Namespace $name) . | nindent 2 }}
{{- end }}
{{- end }}
