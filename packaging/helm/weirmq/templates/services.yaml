apiVersion: v1
kind: Service
metadata:
  name: {{ include "weirmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirmq.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "weirmq.selector" . | nindent 4 }}
  ports:
    - { name: amqp, port: 5672, targetPort: amqp }
    - { name: http, port: 15672, targetPort: http }
    {{- if .Values.tlsSecret }}
    - { name: amqps, port: 5671, targetPort: amqps }
    - { name: https, port: 15671, targetPort: https }
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "weirmq.name" . }}-peers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirmq.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # The nodes have to find each other before any can be ready.
  publishNotReadyAddresses: true
  selector: {{- include "weirmq.selector" . | nindent 4 }}
  ports:
    - { name: peers, port: 25672 }
