#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hawser_health::fuzzing::egress(bytes));
