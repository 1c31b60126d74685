# Run by `promtool test rules alerts.test.yml`. A test without exp_alerts expects that none fires.
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a lost majority fires, and neither an election nor a node that is cut off does
    interval: 30s
    input_series:
      - { series: 'weirmq_cluster_has_leader{job="weirmq", instance="a"}', values: 1 0 1 1 1 1 0 0 0 }
      - { series: 'weirmq_cluster_has_leader{job="weirmq", instance="b"}', values: 1 0 1 0 0 0 0 0 0 }
      - { series: 'weirmq_cluster_has_leader{job="other/weirmq", instance="c"}', values: 1x8 }
    alert_rule_test:
      - { alertname: WeirMQNoLeader, eval_time: 30s }
      - { alertname: WeirMQNoLeader, eval_time: 150s }
      - alertname: WeirMQNoLeader
        eval_time: 210s
        exp_alerts:
          - exp_labels: { job: weirmq, severity: critical }
            exp_annotations: { summary: "weirmq has no leader, and serves nobody. Bring back a majority of its nodes." }

  - name: a member is down by the word of the leader, also across a change of leader
    interval: 1m
    input_series:
      - { series: 'weirmq_cluster_is_leader{job="weirmq", instance="a"}', values: 1 1 0x40 }
      - { series: 'weirmq_cluster_is_leader{job="weirmq", instance="b"}', values: 0 0 1x40 }
      - { series: 'weirmq_cluster_is_leader{job="weirmq", instance="c"}', values: 0x42 }
      - { series: 'weirmq_cluster_member_running{job="weirmq", instance="a", member="c"}', values: 1 0x41 }
      - { series: 'weirmq_cluster_member_running{job="weirmq", instance="b", member="c"}', values: 1 0x41 }
      - { series: 'weirmq_cluster_member_running{job="weirmq", instance="c", member="c"}', values: 1x42 }
      - { series: 'weirmq_cluster_member_running{job="weirmq", instance="c", member="a"}', values: 1 0x41 }
      - { series: 'weirmq_cluster_member_ok{job="weirmq", instance="b", member="c"}', values: 1 0x41 }
      - { series: 'weirmq_cluster_spare_nodes{job="weirmq", instance="a"}', values: 1 0x41 }
      - { series: 'weirmq_cluster_spare_nodes{job="weirmq", instance="b"}', values: 1 0x41 }
    alert_rule_test:
      - { alertname: WeirMQMemberDown, eval_time: 2m }
      - alertname: WeirMQMemberDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: weirmq, member: c, severity: warning }
            exp_annotations: { summary: c does not answer the leader of weirmq. }
      - { alertname: WeirMQMemberNotCaughtUp, eval_time: 20m }
      - { alertname: WeirMQNoSpareNode, eval_time: 30m }
      - alertname: WeirMQNoSpareNode
        eval_time: 31m
        exp_alerts:
          - exp_labels: { job: weirmq, severity: critical }
            exp_annotations: { summary: The loss of one more node may stop weirmq. }

  - name: a member that does not catch up fires, though its role changes
    interval: 1m
    input_series:
      - { series: 'weirmq_cluster_is_leader{job="weirmq", instance="a"}', values: 1x12 }
      - series: 'weirmq_cluster_member_running{job="weirmq", instance="a", member="c", role="learner"}'
        values: 1x4 stale
      - series: 'weirmq_cluster_member_ok{job="weirmq", instance="a", member="c", role="learner"}'
        values: 0x4 stale
      - series: 'weirmq_cluster_member_running{job="weirmq", instance="a", member="c", role="follower"}'
        values: _x5 1x7
      - series: 'weirmq_cluster_member_ok{job="weirmq", instance="a", member="c", role="follower"}'
        values: _x5 0x6 1
    alert_rule_test:
      - { alertname: WeirMQMemberNotCaughtUp, eval_time: 9m }
      - alertname: WeirMQMemberNotCaughtUp
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: weirmq, member: c, severity: warning }
            exp_annotations:
              summary: c runs, but is behind, has not joined, or cannot reach a peer. Ask weirmq status.
      - { alertname: WeirMQMemberNotCaughtUp, eval_time: 12m }

  - name: a rolling upgrade is not too many elections
    interval: 1m
    input_series:
      - { series: 'weirmq_cluster_elections_total{job="weirmq", instance="a"}', values: 7x15 8 9 10 0x15 1+1x10 }
      - { series: 'weirmq_cluster_elections_total{job="weirmq", instance="b"}', values: 7x15 8 0 1 1x15 2+1x10 }
    alert_rule_test:
      - { alertname: WeirMQFrequentElections, eval_time: 20m }
      - alertname: WeirMQFrequentElections
        eval_time: 42m
        exp_alerts:
          - exp_labels: { job: weirmq, severity: warning }
            exp_annotations:
              summary: weirmq keeps changing its leader. Look for a slow network or disk, or a starved CPU.

  - name: a broker is down when its targets fail or vanish, and not while one answers
    interval: 1m
    input_series:
      - { series: 'up{job="weirmq", instance="a"}', values: 1 0x9 }
      - { series: 'up{job="weirmq", instance="b"}', values: 1x4 0x5 }
      - { series: 'up{job="shop/weirmq", namespace="shop", instance="pod"}', values: 1x4 stale }
      - { series: 'up{job="redis", instance="c"}', values: 0x10 }
    alert_rule_test:
      - { alertname: WeirMQDown, eval_time: 5m }
      - alertname: WeirMQDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: weirmq, severity: critical }
            exp_annotations: { summary: No node of weirmq answers. }
          - exp_labels: { job: shop/weirmq, namespace: shop, severity: critical }
            exp_annotations: { summary: No node of shop/weirmq answers. }

  - name: alarms and limits fire for the node that has them, and not for a RabbitMQ
    interval: 1m
    input_series:
      - { series: 'rabbitmq_alarms_memory_used_watermark{job="weirmq", instance="a"}', values: 0x10 1x10 }
      - { series: 'rabbitmq_alarms_memory_used_watermark{job="rabbitmq", instance="r"}', values: 1x21 }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{job="weirmq", instance="b"}', values: 0x10 1x10 }
      - { series: 'rabbitmq_process_open_tcp_sockets{job="weirmq", instance="a"}', values: 900x10 950x10 }
      - { series: 'rabbitmq_process_max_tcp_sockets{job="weirmq", instance="a"}', values: 1000x21 }
      - series: 'weirmq_cluster_member_clock_skew_milliseconds{job="weirmq", instance="a", member="b"}'
        values: 500x10 800x10
    alert_rule_test:
      - { alertname: WeirMQMemoryAlarm, eval_time: 11m }
      - alertname: WeirMQMemoryAlarm
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: weirmq, instance: a, severity: critical }
            exp_annotations: { summary: "a is short of memory. While it leads, publishers are blocked." }
      - { alertname: WeirMQDiskAlarm, eval_time: 11m }
      - alertname: WeirMQDiskAlarm
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: weirmq, instance: b, severity: critical }
            exp_annotations: { summary: "The disk of b is full or has stalled. While it leads, publishers are blocked." }
      - { alertname: WeirMQNearConnectionLimit, eval_time: 15m }
      - alertname: WeirMQNearConnectionLimit
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: weirmq, instance: a, severity: warning }
            exp_annotations: { summary: a has 95% of the connections that it can take. }
      - { alertname: WeirMQClockSkew, eval_time: 20m }
      - alertname: WeirMQClockSkew
        eval_time: 21m
        exp_alerts:
          - exp_labels: { job: weirmq, severity: warning }
            exp_annotations: { summary: The clocks of weirmq differ by 800 ms. }

  - name: a disk that is full in three hours fires, and one that lasts ten does not
    interval: 1m
    input_series:
      - { series: 'rabbitmq_disk_space_available_bytes{job="weirmq", instance="a"}', values: 2500-10x60 }
      - { series: 'rabbitmq_disk_space_available_bytes{job="weirmq", instance="b"}', values: 6700-10x60 }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{job="weirmq", instance="a"}', values: 200x60 }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{job="weirmq", instance="b"}', values: 200x60 }
    alert_rule_test:
      - alertname: WeirMQDiskFillsUp
        eval_time: 50m
        exp_alerts:
          - exp_labels: { job: weirmq, instance: a, severity: warning }
            exp_annotations: { summary: At this rate the disk of a is full within four hours. }

  - name: slow commits fire, and neither a few of them nor an idle broker does
    interval: 1m
    input_series:
      - { series: 'weirmq_sync_seconds_bucket{job="weirmq", le="0.2048"}', values: 0+900x20 }
      - { series: 'weirmq_sync_seconds_bucket{job="weirmq", le="0.4096"}', values: 0+1000x20 }
      - { series: 'weirmq_sync_seconds_bucket{job="weirmq", le="+Inf"}', values: 0+1000x20 }
      - { series: 'weirmq_sync_seconds_bucket{job="weirmq-quick", le="0.2048"}', values: 0+995x20 }
      - { series: 'weirmq_sync_seconds_bucket{job="weirmq-quick", le="0.4096"}', values: 0+1000x20 }
      - { series: 'weirmq_sync_seconds_bucket{job="weirmq-quick", le="+Inf"}', values: 0+1000x20 }
      - { series: 'weirmq_sync_seconds_bucket{job="weirmq-idle", le="0.4096"}', values: 5x20 }
      - { series: 'weirmq_sync_seconds_bucket{job="weirmq-idle", le="+Inf"}', values: 9x20 }
    alert_rule_test:
      - alertname: WeirMQSlowCommits
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: weirmq, severity: warning }
            exp_annotations: { summary: "One commit in a hundred takes weirmq over 250 ms, and confirms wait for it." }

  - name: a backlog stays one alert when another node takes it over
    interval: 1m
    input_series:
      - { series: 'weirmq_queue_oldest_message_age_seconds{job="weirmq", instance="a"}', values: 3000+60x12 0x10 }
      - { series: 'weirmq_queue_oldest_message_age_seconds{job="weirmq", instance="b"}', values: 0x12 3780+60x10 }
      - { series: 'weirmq_queue_dead_letters_pending{job="weirmq", instance="a"}', values: 0 4x11 0x10 }
      - { series: 'weirmq_queue_dead_letters_pending{job="weirmq", instance="b"}', values: 0x12 4x10 }
    alert_rule_test:
      - { alertname: WeirMQOldMessages, eval_time: 15m }
      - alertname: WeirMQOldMessages
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: weirmq, severity: warning }
            exp_annotations:
              summary: A message has waited for over an hour in weirmq. Ask weirmq status for the queue.
      - { alertname: WeirMQDeadLettersStuck, eval_time: 15m }
      - alertname: WeirMQDeadLettersStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: weirmq, severity: warning }
            exp_annotations: { summary: "Dead letters in weirmq cannot leave, since their target is missing or full." }
