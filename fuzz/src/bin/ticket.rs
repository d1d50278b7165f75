//! Any bytes, as a ticket and as all of a ticket but its checksum.
#![no_main]

use cuda_134_fuzz::{decode_ticket, with_checksum};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = decode_ticket(bytes);
    let _ = decode_ticket(&with_checksum(bytes));
});
