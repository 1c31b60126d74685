apiVersion: v2
name: weirmq
description: An AMQP 0-9-1 message broker, as one node or a cluster of three
type: application
version: 0.1.0
appVersion: 0.1.0
