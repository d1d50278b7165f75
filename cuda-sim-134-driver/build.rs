//! Writes one `export!` for each driver function, with the parameters that the bindings give it.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

/// `FUNCTIONS` has the symbols but not the signatures, which are in these files. The compiler
/// checks each export against its `pfn` type, so a misreading cannot build. The folder is a link
/// into `cuda-sys-134`, so that `cargo package` takes the files along.
const BINDINGS: &str = "bindings";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={BINDINGS}");
    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so.1");
        // The simulator's thread runs this library's code until the process ends.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }

    let mut bindings = String::new();
    for file in fs::read_dir(BINDINGS)? {
        bindings += &fs::read_to_string(file?.path())?;
    }
    let mut exports = String::new();
    for (row, function) in cuda_sys_134::FUNCTIONS.iter().enumerate() {
        let (name, symbol) = (function.name, function.symbol);
        let (parameters, _) = bindings
            .split_once(&format!("fn {name}("))
            .and_then(|(_, rest)| rest.split_once(");"))
            .ok_or_else(|| format!("{BINDINGS} does not declare {name}"))?;
        exports += &format!("export!({row}, {symbol}, {name}({parameters}));\n");
    }
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    Ok(fs::write(out_dir.join("exports.rs"), exports)?)
}
