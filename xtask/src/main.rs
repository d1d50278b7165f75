//! Tasks that need NVIDIA's toolkit: `cargo xtask generate` and `cargo xtask verify`.

mod bindings;
mod fabric;
mod generated;
mod nvrtc;
mod ptx;
mod shell;
mod toolkit;
mod verify;

use std::env;
use std::process::ExitCode;

use anyhow::{Result, bail};

use bindings::Bindings;
use generated::Generated;

const USAGE: &str = "\
usage: cargo xtask TASK

  generate [bindings|header|ptx]   rewrite the generated files, or one kind of them
  verify                           check them against NVIDIA's toolkit and the C compiler";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|a| a.to_string_lossy()).collect();
    let arguments: Vec<_> = arguments.iter().map(AsRef::as_ref).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[&str]) -> Result<()> {
    match arguments {
        // The kernels include the header, so it comes before them.
        ["generate"] => ["bindings", "header", "ptx"]
            .into_iter()
            .try_for_each(generate),
        ["generate", kind] => generate(kind),
        ["verify"] => verify::run(),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        [] => bail!("no task given\n\n{USAGE}"),
        _ => bail!("unknown task `{}`\n\n{USAGE}", arguments.join(" ")),
    }
}

fn generate(kind: &str) -> Result<()> {
    let files = match kind {
        "bindings" => Generated::bindings(&Bindings::read(&toolkit::CUDA_13_4.fetch()?)?)?,
        "header" => Generated::header(),
        "ptx" => Generated::ptx()?,
        _ => bail!("cannot generate `{kind}`\n\n{USAGE}"),
    };
    files.write(shell::root())
}
