//! `cuda134 selftest`: every feature and transport that the node has, checked against the CPU.

pub(crate) mod assumptions;
mod processes;

use std::env::consts::{ARCH, OS};
use std::fmt::Display;
use std::io::Write;

use crate::check::{Check, GpuCheck, GroupCheck, LinkCheck, Route};
use crate::facts::GpuFacts;
use crate::worker::{Answer, Cause, Failure, Task, Worker};
use crate::{Error, Result, node};
use assumptions::ASSUMPTIONS;

/// Writes the report as it goes, and gives whether something passed and nothing failed.
pub fn run(mut worker: Worker, out: &mut dyn Write) -> Result<bool> {
    let driver = worker.start().map_err(|it| Error::Lacks(it.reason))?;
    if driver.simulated {
        writeln!(out, "{}", node::SIMULATED)?;
    }
    let (ours, cuda) = (env!("CARGO_PKG_VERSION"), driver.version());
    writeln!(
        out,
        "cuda134 {ours} on {ARCH} {OS}, with a driver for CUDA {cuda}"
    )?;
    if let Some(module) = &driver.kernel_module {
        writeln!(out, "Kernel module {module}")?;
    }
    for gpu in 0..driver.gpus {
        // The GPU's first check reports a failure.
        if let Ok(facts) = worker.ask::<GpuFacts>(Task::Gpu(gpu)) {
            writeln!(out, "GPU {gpu}: {facts}")?;
        }
    }

    let mut test = Selftest {
        worker,
        out,
        stage: 0,
        passed: 0,
        skipped: 0,
        failures: Vec::new(),
    };
    let (working, logical) = test.each_gpu(driver.gpus)?;
    let routes = test.each_pair(&working, &logical)?;
    test.each_transport(&routes)?;
    test.each_group(&working, &routes)?;
    if let Some(&gpu) = working.first() {
        test.assumptions(gpu)?;
    }

    let (passed, failed, skipped) = (test.passed, test.failures.len(), test.skipped);
    let simulated = if driver.simulated {
        " on a simulated machine"
    } else {
        ""
    };
    writeln!(
        test.out,
        "\n{passed} passed, {failed} failed, {skipped} skipped{simulated}"
    )?;
    for name in &test.failures {
        writeln!(test.out, "  failed: {name}")?;
    }
    Ok(passed > 0 && failed == 0)
}

struct Selftest<'a> {
    worker: Worker,
    out: &'a mut dyn Write,
    stage: usize,
    passed: usize,
    skipped: usize,
    failures: Vec<String>,
}

impl Selftest<'_> {
    /// Gives the GPUs that work, and those that have logical endpoints.
    fn each_gpu(&mut self, count: usize) -> Result<(Vec<usize>, Vec<usize>)> {
        use GpuCheck::{Domains, GreenContexts, Kernel, Managed, Residency, System};
        self.heading("Each GPU")?;
        let (mut working, mut logical) = (Vec::new(), Vec::new());
        for gpu in 0..count {
            if !self.check(Check::Gpu(GpuCheck::Memory, gpu))? {
                self.skip(
                    format!("GPU {gpu}: all else"),
                    "its first check did not pass",
                )?;
                continue;
            }
            working.push(gpu);
            for check in [Kernel, GreenContexts, Domains, Managed, System, Residency] {
                self.check(Check::Gpu(check, gpu))?;
            }
            if self.check(Check::Gpu(GpuCheck::LogicalEndpoint, gpu))? {
                logical.push(gpu);
            }
        }
        Ok((working, logical))
    }

    /// Gives the routes that work.
    fn each_pair(&mut self, working: &[usize], logical: &[usize]) -> Result<Vec<Route>> {
        self.heading("Each pair of GPUs")?;
        let mut routes = Vec::new();
        for (fabric, gpus) in [(true, logical), (false, working)] {
            for (&from, &to) in gpus.iter().flat_map(|a| gpus.iter().map(move |b| (a, b))) {
                let route = Route { from, to, fabric };
                // A GPU uses the fabric on itself only when it is told to, so one is enough.
                let wanted = from != to || !fabric || from == gpus[0];
                if wanted && self.check(Check::Link(LinkCheck::PutAndGet, route))? {
                    routes.push(route);
                }
            }
        }
        Ok(routes)
    }

    fn each_transport(&mut self, routes: &[Route]) -> Result {
        use LinkCheck::*;
        self.heading("Each transport, on one pair")?;
        for (fabric, name) in [
            (true, "the fabric transport"),
            (false, "the mapped transport"),
        ] {
            let routes = routes.iter().filter(|route| route.fabric == fabric);
            let Some(&route) = routes.min_by_key(|route| route.from == route.to) else {
                self.skip(name, "no pair of GPUs has it working")?;
                continue;
            };
            let checks = [
                Ranges, Reductions, Signals, Indexed, Strided, Atomics, Batch, Graph, Pinned,
                Managed, Header, Domains, Rebind, CopyEngine,
            ];
            for check in checks {
                self.check(Check::Link(check, route))?;
            }
        }
        Ok(())
    }

    fn each_group(&mut self, working: &[usize], routes: &[Route]) -> Result {
        self.heading("Groups and processes")?;
        let has = |from, to, fabric| routes.contains(&Route { from, to, fabric });
        let mut groups = node::groups(working, |from, to| has(from, to, true));
        groups.retain(|group| group.len() > 1);
        if groups.is_empty() {
            self.skip("multicast", "no two GPUs are joined by the fabric")?;
        }
        for group in groups {
            self.check(Check::Group(GroupCheck::Multicast, group.clone()))?;
            self.check(Check::Group(GroupCheck::MulticastCopy, group.clone()))?;
            self.check(Check::Group(GroupCheck::PullReductions, group))?;
        }
        for group in node::groups(working, |a, b| has(a, b, true) || has(a, b, false)) {
            let (from, to) = (group[0], group[group.len() - 1]);
            self.check(Check::Group(GroupCheck::Team, group))?;
            let fabric = has(from, to, true);
            self.two_processes(Route { from, to, fabric })?;
        }
        Ok(())
    }

    fn two_processes(&mut self, route: Route) -> Result {
        let Route { from, to, .. } = route;
        let name = |what| format!("GPU {from} to {to}: {what}");
        // A new process holds no GPU, which matters in an exclusive compute mode.
        self.worker.stop();
        let put = name("a put from another process");
        let by_ticket = self.line(put, |worker| processes::ticket(worker, route))?;

        let by_handle = name("a team of processes, by fabric handle");
        let by_descriptor = name("a team of processes, by descriptor");
        let team = |fabric| move |it: &mut Worker| processes::team(it, Route { fabric, ..route });
        match by_ticket {
            Ok(()) => {
                self.line(by_handle, team(route.fabric && from != to))
                    .map(drop)?;
                self.skip(by_descriptor, "a team takes descriptors only without IMEX")
            }
            Err(failure) if failure.cause == Cause::Lack && !failure.claimed => {
                self.skip(by_handle, "the node has no tickets")?;
                self.line(by_descriptor, team(false)).map(drop)
            }
            // The team tries both for itself.
            Err(_) => self
                .line(name("a team of processes"), team(false))
                .map(drop),
        }
    }

    fn assumptions(&mut self, gpu: usize) -> Result {
        self.heading(&format!("The simulator's assumptions, on GPU {gpu}"))?;
        // A new process holds no ids.
        self.worker.stop();
        writeln!(self.out, "  {:<24}{:<10}found", "setting", "assumed")?;
        let mut differences = 0;
        for (index, assumption) in ASSUMPTIONS.iter().enumerate() {
            let assumed = self.worker.ask::<String>(Task::Assumed(gpu, index));
            let assumed = assumed.unwrap_or_else(|_| "?".to_owned());
            write!(self.out, "  {:<24}{assumed:<10}", assumption.setting)?;
            self.out.flush()?;
            match self.worker.ask::<String>(Task::Probe(gpu, index)) {
                Ok(found) if found == assumed => writeln!(self.out, "{found}")?,
                Ok(found) => {
                    differences += 1;
                    writeln!(self.out, "{found:<9} DIFFERS")?;
                }
                Err(failure) if failure.is_fault() => {
                    self.fail(format!("the probe of {}", assumption.setting), &failure)?;
                }
                Err(failure) => writeln!(self.out, "not probed: {}", failure.reason)?,
            }
        }
        if differences > 0 {
            let advice =
                "A difference is no fault of the node. Please attach this report to a bug.";
            writeln!(self.out, "  {advice}")?;
        }
        Ok(())
    }

    fn heading(&mut self, title: &str) -> Result {
        self.stage += 1;
        Ok(writeln!(self.out, "\n[{}/5] {title}", self.stage)?)
    }

    fn check(&mut self, check: Check) -> Result<bool> {
        let answer = self.line(check.to_string(), |worker| worker.check(check))?;
        Ok(answer.is_ok())
    }

    fn skip(&mut self, name: impl Display, reason: &str) -> Result {
        self.line(name.to_string(), |_| Err(Failure::untried(reason)))
            .map(drop)
    }

    /// Shows the name while the check runs, and gives its answer.
    fn line(&mut self, name: String, check: impl FnOnce(&mut Worker) -> Answer) -> Result<Answer> {
        write!(self.out, "  {name:<56} ")?;
        self.out.flush()?;
        let answer = check(&mut self.worker);
        match &answer {
            Ok(()) => {
                self.passed += 1;
                writeln!(self.out, "pass")?;
            }
            Err(failure) if failure.is_fault() || failure.claimed => self.fail(name, failure)?,
            Err(failure) => {
                self.skipped += 1;
                writeln!(self.out, "skipped: {}", failure.reason)?;
            }
        }
        Ok(answer)
    }

    fn fail(&mut self, name: String, failure: &Failure) -> Result {
        self.failures.push(name);
        let refused = match failure.claimed {
            true => "the node claims this, and refused it: ",
            false => "",
        };
        Ok(writeln!(self.out, "FAIL: {refused}{}", failure.reason)?)
    }
}
