{{/* It always has "weirmq" in it, which the alert rules look for. A StatefulSet's name has at most 52 characters. */}}
{{- define "weirmq.name" -}}
{{- $name := ternary .Release.Name (printf "%s-weirmq" .Release.Name) (contains "weirmq" .Release.Name) -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,51}$" $name) -}}
{{- fail (printf "%q must begin with a letter, and have at most 52 letters, digits and hyphens; name the release otherwise" $name) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "weirmq.secretName" -}}
{{- .Values.existingSecret | default (include "weirmq.name" .) -}}
{{- end }}

{{- define "weirmq.selector" -}}
app.kubernetes.io/name: weirmq
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "weirmq.labels" -}}
{{ include "weirmq.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Each node has its pod's name, and the address that the headless service gives that pod. */}}
{{- define "weirmq.peers" -}}
{{- $name := include "weirmq.name" . -}}
{{- $domain := printf "%s-peers.%s.svc.%s" $name .Release.Namespace .Values.clusterDomain -}}
{{- $peers := list -}}
{{- range $number := until (int .Values.replicas) -}}
{{- $peers = append $peers (printf "%s-%d=%s-%d.%s:25672" $name $number $name $number $domain) -}}
{{- end -}}
{{- join "," $peers -}}
{{- end }}

{{/* How many pods the release has now. It is 0 where Helm asks no cluster. */}}
{{- define "weirmq.presentReplicas" -}}
{{- dig "spec" "replicas" 0 (lookup "apps/v1" "StatefulSet" .Release.Namespace (include "weirmq.name" .)) -}}
{{- end }}
