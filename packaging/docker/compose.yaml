# Three nodes on one machine. docs/deploying.md says how to start and upgrade them.
name: weirmq

x-environment: &environment
  WEIRMQ_CLUSTER_LISTEN: 0.0.0.0:25672
  WEIRMQ_CLUSTER_PEERS: n1=n1:25672,n2=n2:25672,n3=n3:25672
  WEIRMQ_CLUSTER_SECRET: ${WEIRMQ_CLUSTER_SECRET:?give it 16 or more random characters}
  WEIRMQ_DEFAULT_USER: admin
  WEIRMQ_DEFAULT_PASS: ${WEIRMQ_PASSWORD:?choose the password of the user admin}
  # For `docker compose exec n1 weirmq status`.
  WEIRMQ_USER: admin
  WEIRMQ_PASSWORD: ${WEIRMQ_PASSWORD}

x-node: &node
  image: ${WEIRMQ_IMAGE:-weirmq}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # A leader hands over first, and waits up to 10 s for its disk.
  stop_grace_period: 30s
  # So `up --wait` returns once the node has caught up.
  healthcheck:
    test: [CMD, weirmq-healthcheck, --ready]
    interval: 5s
    start_period: 15m

services:
  n1:
    <<: *node
    environment: { <<: *environment, WEIRMQ_NODE_NAME: n1 }
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["n1:/var/lib/weirmq"]
  n2:
    <<: *node
    environment: { <<: *environment, WEIRMQ_NODE_NAME: n2 }
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["n2:/var/lib/weirmq"]
  n3:
    <<: *node
    environment: { <<: *environment, WEIRMQ_NODE_NAME: n3 }
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["n3:/var/lib/weirmq"]

volumes:
  n1:
  n2:
  n3:
