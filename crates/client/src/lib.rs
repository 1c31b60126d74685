//! A publisher and worker library for WeirMQ and RabbitMQ.
