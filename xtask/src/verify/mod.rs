//! `cargo xtask verify`: the checks that need NVIDIA's toolkit.

mod abi;
mod assemble;
mod device_header;

use anyhow::{Result, ensure};

use crate::bindings::Bindings;
use crate::generated::Generated;
use crate::{shell, toolkit};

/// Runs every check, so that one failure hides no other. Changes nothing outside `target/`.
pub fn run() -> Result<()> {
    let toolkit = toolkit::CUDA_13_4.fetch()?;
    let bindings = Bindings::read(&toolkit)?;
    // Each returns a summary of what it covered.
    let checks: [(&str, &dyn Fn() -> Result<String>); 8] = [
        ("bindings", &|| up_to_date(&Generated::bindings(&bindings)?)),
        ("header", &|| up_to_date(&Generated::header())),
        ("ptx", &|| up_to_date(&Generated::ptx()?)),
        ("layouts", &|| abi::layouts(&toolkit, &bindings.header)),
        ("signatures", &|| abi::signatures(&toolkit)),
        ("ptxas", &assemble::modules),
        ("wrappers", &assemble::wrappers),
        ("nvrtc", &|| device_header::under_nvrtc(&toolkit)),
    ];
    let mut failed = Vec::new();
    for (name, check) in checks {
        match check() {
            Ok(summary) => println!("ok      {name}: {summary}"),
            Err(error) => {
                println!("FAILED  {name}: {error:#}");
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn up_to_date(files: &Generated) -> Result<String> {
    let differences = files.differences(shell::root())?;
    ensure!(
        differences.is_empty(),
        "out of date; run `cargo xtask generate`\n  {}",
        differences.join("\n  ")
    );
    Ok(format!("{} of {0} files up to date", files.count()))
}
