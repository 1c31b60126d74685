//! An AMQP 0-9-1 message broker for delays, retries and long backlogs.
