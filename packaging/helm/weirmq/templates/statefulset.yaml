{{- $name := include "weirmq.name" . }}
{{- $isCluster := gt (int .Values.replicas) 1 }}
{{- if and (not $isCluster) (gt (int (include "weirmq.presentReplicas" .)) 1) }}
{{- fail "this release is a cluster, and one of its nodes cannot go on alone; set replicas=3, or pass --reuse-values" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "weirmq.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-peers
  # No node is ready before its peers run, so none may wait for another. Upgrades still go one at a time.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
    # With this, a pod that is deleted during an upgrade comes back upgraded. Growing to three nodes needs that.
    rollingUpdate:
      partition: 0
  selector:
    matchLabels: {{- include "weirmq.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "weirmq.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # The service would otherwise add variables that begin with WEIRMQ_.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.spreadBy }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: {{ .Values.spreadBy | quote }}
              labelSelector:
                matchLabels: {{- include "weirmq.selector" . | nindent 18 }}
      {{- end }}
      containers:
        - name: weirmq
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/weirmq/config/weirmq.conf
            # The volume's own directory is root's, and may have lost+found in it.
            - --data-dir=/var/lib/weirmq/data
            - --amqp-listen={{ .Values.bindAddress }}:5672
            - --http-listen={{ .Values.bindAddress }}:15672
            {{- if $isCluster }}
            - --node-name=$(POD_NAME)
            - --cluster-listen={{ .Values.bindAddress }}:25672
            - --cluster-peers={{ include "weirmq.peers" . }}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --set=listeners.ssl.default={{ .Values.bindAddress }}:5671
            - --set=management.ssl.ip={{ trimAll "[]" .Values.bindAddress }}
            - --set=management.ssl.port=15671
            {{- range list "ssl_options" "management.ssl" }}
            - --set={{ . }}.certfile=/etc/weirmq/tls/tls.crt
            - --set={{ . }}.keyfile=/etc/weirmq/tls/tls.key
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            # The second of each pair is for `kubectl exec … -- weirmq status`.
            {{- range list "WEIRMQ_DEFAULT_USER" "WEIRMQ_USER" }}
            - name: {{ . }}
              value: {{ $.Values.user | quote }}
            {{- end }}
            {{- range list "WEIRMQ_DEFAULT_PASS" "WEIRMQ_PASSWORD" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef:
                  name: {{ include "weirmq.secretName" $ | quote }}
                  key: password
            {{- end }}
            {{- if $isCluster }}
            - name: WEIRMQ_CLUSTER_SECRET
              valueFrom:
                secretKeyRef:
                  name: {{ include "weirmq.secretName" . | quote }}
                  key: cluster-secret
            {{- end }}
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: http, containerPort: 15672 }
            {{- if .Values.tlsSecret }}
            - { name: amqps, containerPort: 5671 }
            - { name: https, containerPort: 15671 }
            {{- end }}
            {{- if $isCluster }}
            - { name: peers, containerPort: 25672 }
            {{- end }}
          # It listens once it has recovered its data.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 450
          # It does not ask for a leader, since a restart would bring none.
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # An election takes less time than three of these.
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /var/lib/weirmq }
            - { name: config, mountPath: /etc/weirmq/config, readOnly: true }
            {{- if .Values.tlsSecret }}
            - { name: tls, mountPath: /etc/weirmq/tls, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ . | quote }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size | quote }}
