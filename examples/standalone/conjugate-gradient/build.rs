//! Compiles the kernels to PTX with the nvcc that `NVCC` names, or else the one on the `PATH`.
//! That nvcc must be no newer than the driver, which refuses later PTX.

use std::{env, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=src/kernels.cu");
    println!("cargo::rerun-if-env-changed=NVCC");
    let nvcc = env::var_os("NVCC").unwrap_or("nvcc".into());
    let status = Command::new(&nvcc)
        .args(["-ptx", "-arch=sm_90", "src/kernels.cu", "-o"])
        .arg(Path::new(&env::var_os("OUT_DIR").unwrap()).join("kernels.ptx"))
        .status()
        .unwrap_or_else(|error| panic!("cannot run {nvcc:?}: {error}; set NVCC to its path"));
    assert!(status.success(), "nvcc failed");
}
