//! Decodes any bytes as each message that a member of a cluster can send, and prepares it for Raft.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    weirmq_cluster::read_peer_message(bytes);
});
