//! Decodes any bytes as each thing that a peer can send. What decodes must encode to bytes that mean the same.

#![no_main]

use weirmq_wire::{ContentHeader, Frame, Method, Properties, Table, TableBuf};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some(frame)) = Frame::parse(bytes, 4096) {
        assert!(frame.wire_len() <= bytes.len());
    }
    if let Ok(method) = Method::decode(bytes) {
        let mut encoded = Vec::new();
        method.write_frame(&mut encoded, 1);
        assert_eq!(Method::decode(Frame::parse(&encoded, u32::MAX).unwrap().unwrap().payload), Ok(method));
    }
    if let Ok(properties) = ContentHeader::decode(bytes).and_then(|header| Properties::decode(header.properties)) {
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        assert_eq!(Properties::decode(&encoded), Ok(properties));
    }
    if let Ok(table) = Table::parse(bytes) {
        let copy: TableBuf = table.iter().collect();
        assert_eq!(Table::parse(copy.as_table().as_bytes()).map(|copy| copy.as_bytes().len()), Ok(bytes.len()));
        table.iter().for_each(|(_, value)| drop(value.to_string()));
    }
});
