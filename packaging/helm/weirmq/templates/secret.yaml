{{- if not .Values.existingSecret }}
{{- /* A new password would not be the stored one, and a new cluster secret would split the nodes as they restart. */}}
{{- $present := dig "data" dict (lookup "v1" "Secret" .Release.Namespace (include "weirmq.name" .)) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "weirmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirmq.labels" . | nindent 4 }}
  annotations:
    # The volumes outlast an uninstall, so their password does too.
    helm.sh/resource-policy: keep
data:
  {{- range list "password" "cluster-secret" }}
  {{ . }}: {{ get $present . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
