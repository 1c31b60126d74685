# 1 or 3. One node can grow to three; docs/deploying.md has the steps.
replicas: 1

image:
  # Build the project's Dockerfile, and push the image to where your cluster can pull it.
  repository: weirmq
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The first administrator, who is created at the first start only.
user: admin
# A Secret with the keys `password` and `cluster-secret`. Without one, the chart makes up both and keeps them.
existingSecret: ""
# A Secret of the type kubernetes.io/tls. It adds AMQP over TLS on 5671, and HTTPS on 15671.
tlsSecret: ""
# Lines of the configuration file, for every node.
config: ""

# Kubernetes lets neither change after the install.
storage:
  size: 20Gi
  # The cluster's default, if empty.
  className: ""

# Publishers are blocked at 60% of the memory limit. A CPU limit would delay heartbeats, and cause elections.
resources:
  requests:
    cpu: 500m
    memory: 1Gi
  limits:
    memory: 1Gi

service:
  type: ClusterIP
  annotations: {}
# "[::]" for pods with IPv6 addresses.
bindAddress: 0.0.0.0
clusterDomain: cluster.local

# No two pods share a value of this label of their machines, such as topology.kubernetes.io/zone.
# Empty lets them share a machine, which is for trying it out.
spreadBy: kubernetes.io/hostname
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
# Set the three ids to null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

# For the Prometheus Operator.
monitoring:
  enabled: false
  # Those by which your Prometheus selects its monitors and rules.
  labels: {}
  # Give it as --set-file monitoring.rules=packaging/prometheus/alerts.yml
  rules: ""
