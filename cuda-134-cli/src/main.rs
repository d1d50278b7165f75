//! The `cuda134` command.

use std::io;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use cuda_134::Driver;
use cuda_134::sim::Machine;
use cuda_134_cli::bench::{self, Options};
use cuda_134_cli::{Error, Result, node};

/// Tries cuda-134 on this node's GPUs.
#[derive(Debug, Parser)]
#[command(name = "cuda134", version)]
struct Cli {
    /// Run on a simulated gb200, gh200, h100 or rubin, which is never timed
    #[arg(long, global = true, value_name = "MACHINE")]
    simulate: Option<Machine>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Measure latency and bandwidth by size, beside a simple kernel and the copy engine
    Bench(Bench),
}

#[derive(Debug, Args)]
struct Bench {
    /// The least size: a multiple of 16 bytes, with K, M or G for powers of 1024
    #[arg(short = 'b', long, value_name = "SIZE", default_value = "16", value_parser = size)]
    min_bytes: usize,
    /// The greatest size [default: 1G, or 1M with --simulate]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = size)]
    max_bytes: Option<usize>,
    /// Each size is this many times the one before
    #[arg(short, long, value_name = "N", default_value_t = 4)]
    factor: usize,
    /// The GPU that issues transfers and the one that owns the endpoint [default: 0 and its first peer]
    #[arg(long, value_name = "FROM,TO", value_parser = pair)]
    gpus: Option<[usize; 2]>,
}

fn size(text: &str) -> std::result::Result<usize, &'static str> {
    let units = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)];
    let text = text.to_ascii_uppercase();
    let split = |(suffix, unit)| Some((text.strip_suffix(suffix)?, unit));
    let (digits, unit) = units.into_iter().find_map(split).unwrap_or((&text, 1));
    let count: usize = digits.parse().or(Err("expected a size like 64 or 16M"))?;
    count.checked_mul(unit).ok_or("the size is too large")
}

fn pair(text: &str) -> std::result::Result<[usize; 2], &'static str> {
    text.split_once(',')
        .and_then(|(from, to)| Some([from.parse().ok()?, to.parse().ok()?]))
        .ok_or("expected two GPU numbers like 0,1")
}

impl Bench {
    fn run(&self, driver: &Driver) -> Result {
        let defaults = Options::for_gpus_of(driver)?;
        let most = defaults.sizes.last().copied().unwrap_or_default();
        let most = self.max_bytes.unwrap_or(self.min_bytes.max(most));
        let options = Options {
            sizes: bench::sizes(self.min_bytes, most, self.factor)?,
            gpus: self.gpus,
            ..defaults
        };
        if bench::run(driver, &options, &mut io::stdout())?.checked == 0 {
            return Err(Error::Lacks("every case was skipped".to_owned()));
        }
        Ok(())
    }
}

impl Cli {
    fn run(self) -> Result {
        let run = |driver: &Driver| match &self.command {
            Command::Bench(bench) => bench.run(driver),
        };
        match self.simulate {
            Some(machine) => node::simulate(machine, run),
            None => run(&Driver::load()?),
        }
    }
}

fn main() -> ExitCode {
    match Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has had enough.
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
