//! Prints `DEVICE_HEADERS` for `cargo xtask verify`: each name and each text, ended by a NUL.

fn main() {
    for (name, text) in cuda_134::DEVICE_HEADERS {
        print!("{name}\0{text}\0");
    }
}
