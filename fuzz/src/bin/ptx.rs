//! Any text, as a module for the simulator.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = cuda_134_fuzz::load_ptx(&String::from_utf8_lossy(bytes));
});
