//! The kernels' budgets: from ptxas, and from the simulator's counters.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::Row;
use crate::toolkit::CUDA_13_4;
use crate::{ptx, shell};

const TARGETS: [u32; 4] = [90, 100, 103, 107];
const KIB: f64 = 1024.0;

pub fn measure() -> Result<Vec<Row>> {
    let mut rows = resources()?;
    rows.extend(behaviour()?);
    Ok(rows)
}

/// What ptxas says of one kernel.
#[derive(Debug, PartialEq)]
struct Usage {
    kernel: String,
    registers: u32,
    /// Of its stack frame and its spills.
    local_bytes: u32,
}

fn parse_usage(log: &str) -> Result<Vec<Usage>> {
    let usage = |text: &str| {
        let number_before = |words: &str| {
            let (before, _) = text.split_once(words)?;
            before.rsplit(' ').next()?.parse::<u32>().ok()
        };
        let local = [
            " bytes stack frame",
            " bytes spill stores",
            " bytes spill loads",
        ];
        Some(Usage {
            kernel: text.split_once('\'')?.0.to_owned(),
            registers: number_before(" registers")?,
            local_bytes: local.map(number_before).into_iter().sum::<Option<u32>>()?,
        })
    };
    let kernels = log.split("Compiling entry function '").skip(1);
    let usages: Option<Vec<_>> = kernels.map(usage).collect();
    usages
        .filter(|usages| !usages.is_empty())
        .with_context(|| format!("cannot read what ptxas printed:\n{log}"))
}

fn resources() -> Result<Vec<Row>> {
    let toolkit = CUDA_13_4.fetch()?;
    let shipped = ptx::MODULES
        .iter()
        .filter(|module| module.ptx.starts_with("cuda-134/"));
    let mut rows = Vec::new();
    for sm in TARGETS {
        let mut usages = Vec::new();
        for module in shipped.clone().filter(|module| module.sm <= sm) {
            let target = format!("sm_{sm}{}", module.suffix);
            usages.extend(parse_usage(
                &toolkit.assemble(&shell::root().join(module.ptx), &target)?,
            )?);
        }
        let local: u32 = usages.iter().map(|usage| usage.local_bytes).sum();
        let name = format!(
            "bytes of spills and local memory in {} kernels, sm_{sm}",
            usages.len()
        );
        rows.push(Row::at_most(name, local.into(), 0.0));
        // ptxas makes a pull-reduction a loop of its own, whose registers we cannot choose.
        let transfers = usages
            .iter()
            .filter(|usage| !usage.kernel.starts_with("pull_"));
        let most = transfers
            .max_by_key(|usage| usage.registers)
            .context("no kernel")?;
        let name = format!(
            "registers for put, get, reduce and batch, sm_{sm} ({})",
            most.kernel
        );
        rows.push(Row::at_most(name, most.registers.into(), 40.0));
    }
    Ok(rows)
}

fn behaviour() -> Result<Vec<Row>> {
    let mut run = shell::cargo("run");
    let output = shell::run(run.args(["--package", "xtask", "--example", "kernel_counts"]))?;
    let mut counts = BTreeMap::new();
    for line in output.lines() {
        let (key, value) = line.rsplit_once(' ').context("a line with no count")?;
        counts.insert(key, value.parse::<f64>()?);
    }
    let count = |case: &str, counter: &str| {
        let key = format!("{case} {counter}");
        counts
            .get(key.as_str())
            .copied()
            .with_context(|| format!("no count of {key}"))
    };

    let mut rows = Vec::new();
    for case in ["put", "get", "reduce"] {
        ensure!(
            count(case, "launches")? > 0.0,
            "the {case} launched nothing"
        );
        let name = format!("bytes that threads load and store in an aligned {case}");
        rows.push(Row::at_most(name, count(case, "bytes-by-threads")?, 0.0));
    }
    let per_kib = count("put", "instructions")? / (count("put", "bytes")? / KIB);
    let in_flight = count("put", "bytes-in-flight")? / KIB;
    rows.extend([
        Row::at_most(
            "PTX instructions for each KiB of a 64 MiB put, polls too",
            per_kib,
            4.0,
        ),
        Row::at_least("KiB in flight in that put", in_flight, 2.0 * KIB),
        Row::at_most(
            "blocks, and so SMs, of that put",
            count("put", "blocks")?,
            32.0,
        ),
    ]);
    for (long, short, what) in [
        ("put", "one-chunk", "put"),
        ("signal-long", "signal-flag", "put with signal"),
    ] {
        rows.push(Row::at_most(
            format!("system-scope fences of an issuer in a 64 MiB {what}, against one chunk's"),
            count(long, "system-fences")?,
            count(short, "system-fences")?,
        ));
    }
    for kind in ["counted", "flag", "ragged"] {
        for counter in ["launches", "blocks"] {
            let name = format!("{counter} of a put with signal of 4 KiB, {kind}");
            rows.push(Row::at_most(
                name,
                count(&format!("signal-{kind}"), counter)?,
                1.0,
            ));
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spills_and_registers_are_read_for_each_kernel_and_never_assumed() {
        let kernel = |name: &str, spill: u32| {
            format!(
                "info : Compiling entry function '{name}' for 'sm_90'\n    8 bytes stack frame, \
                 {spill} bytes spill stores, 0 bytes spill loads\ninfo : Used 41 registers\n"
            )
        };
        let usages = parse_usage(&(kernel("a", 0) + &kernel("b", 4))).unwrap();
        let found: Vec<_> = usages
            .iter()
            .map(|u| (&*u.kernel, u.registers, u.local_bytes))
            .collect();
        assert_eq!(found, [("a", 41, 8), ("b", 41, 12)]);
        assert!(parse_usage("").is_err());
        assert!(parse_usage(&kernel("a", 0).replace("spill", "")).is_err());
    }
}
