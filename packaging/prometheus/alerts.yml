# Give each broker or cluster a job of its own, with "weirmq" in its name, that scrapes every node directly.
# What is said of a member is its leader's view, since a node that is cut off misses all the others.
groups:
  - name: weirmq-cluster
    rules:
      - alert: WeirMQNoLeader
        expr: max by (namespace, job) (weirmq_cluster_has_leader{job=~".*weirmq.*"}) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has no leader, and serves nobody. Bring back a majority of its nodes."

      - alert: WeirMQMemberDown
        expr: |
          max by (namespace, job, member) (
            weirmq_cluster_member_running{job=~".*weirmq.*"} and on (job, instance) weirmq_cluster_is_leader == 1
          ) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} does not answer the leader of {{ $labels.job }}."

      - alert: WeirMQMemberNotCaughtUp
        expr: |
          max by (namespace, job, member) (
            weirmq_cluster_member_ok{job=~".*weirmq.*"}
              and weirmq_cluster_member_running == 1
              and on (job, instance) weirmq_cluster_is_leader == 1
          ) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} runs, but is behind, has not joined, or cannot reach a peer. Ask weirmq status."

      - alert: WeirMQNoSpareNode
        expr: |
          max by (namespace, job) (
            weirmq_cluster_spare_nodes{job=~".*weirmq.*"} and weirmq_cluster_is_leader == 1
          ) == 0
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: "The loss of one more node may stop {{ $labels.job }}."

      # A rolling upgrade of three nodes takes up to three.
      - alert: WeirMQFrequentElections
        expr: max by (namespace, job) (increase(weirmq_cluster_elections_total{job=~".*weirmq.*"}[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} keeps changing its leader. Look for a slow network or disk, or a starved CPU."

      - alert: WeirMQClockSkew
        expr: max by (namespace, job) (weirmq_cluster_member_clock_skew_milliseconds{job=~".*weirmq.*"}) > 500
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The clocks of {{ $labels.job }} differ by {{ $value }} ms."

  - name: weirmq-node
    rules:
      # The second half is for pods, which take their targets with them.
      - alert: WeirMQDown
        expr: |
          max by (namespace, job) (up{job=~".*weirmq.*"}) == 0
            or (
              0 * max by (namespace, job) (max_over_time(up{job=~".*weirmq.*"}[1d]))
                unless max by (namespace, job) (up{job=~".*weirmq.*"})
            )
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No node of {{ $labels.job }} answers."

      - alert: WeirMQMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark{job=~".*weirmq.*"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is short of memory. While it leads, publishers are blocked."

      - alert: WeirMQDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark{job=~".*weirmq.*"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.instance }} is full or has stalled. While it leads, publishers are blocked."

      - alert: WeirMQDiskFillsUp
        expr: |
          predict_linear(rabbitmq_disk_space_available_bytes{job=~".*weirmq.*"}[1h], 4 * 3600)
            < rabbitmq_disk_space_available_limit_bytes
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within four hours."

      - alert: WeirMQNearConnectionLimit
        expr: rabbitmq_process_open_tcp_sockets{job=~".*weirmq.*"} / rabbitmq_process_max_tcp_sockets > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of the connections that it can take."

      - alert: WeirMQSlowCommits
        expr: |
          histogram_quantile(
            0.99, sum by (namespace, job, le) (rate(weirmq_sync_seconds_bucket{job=~".*weirmq.*"}[5m]))
          ) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One commit in a hundred takes {{ $labels.job }} over 250 ms, and confirms wait for it."

  - name: weirmq-queues
    rules:
      # A queue in which messages are meant to wait counts too. To leave it out, use /metrics/per-object.
      - alert: WeirMQOldMessages
        expr: max by (namespace, job) (weirmq_queue_oldest_message_age_seconds{job=~".*weirmq.*"}) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message has waited for over an hour in {{ $labels.job }}. Ask weirmq status for the queue."

      - alert: WeirMQDeadLettersStuck
        expr: sum by (namespace, job) (weirmq_queue_dead_letters_pending{job=~".*weirmq.*"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Dead letters in {{ $labels.job }} cannot leave, since their target is missing or full."
