//! Tasks that need NVIDIA's toolkit.

mod fabric;

fn main() -> std::io::Result<()> {
    std::fs::write(fabric::HEADER_PATH, fabric::header())
}
