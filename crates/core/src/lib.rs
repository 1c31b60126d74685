//! The WeirMQ broker as a state machine.
