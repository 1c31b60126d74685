//! The journal, segments, timer runs and key index of WeirMQ.
