//! A simulated machine for one test.

use std::fmt::Debug;

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Device, Driver, Result};
use proptest::test_runner::{Config, RngSeed};

/// Runs `test`, and then insists that it broke none of the driver's rules and left nothing behind.
pub fn on(machine: Machine, test: impl FnOnce(&Simulator, Driver) -> Result<()>) {
    leaky(machine, test).assert_clean();
}

/// As [`on`], for a test that may leak.
pub fn leaky(machine: Machine, test: impl FnOnce(&Simulator, Driver) -> Result<()>) -> Simulator {
    let simulator = Simulator::new(&machine.implicit_proxy_fences(false)).unwrap();
    let outcome = test(&simulator, Driver::on_simulator(&simulator).unwrap());
    let violations: Vec<_> = simulator
        .violations()
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(violations, Vec::<String>::new());
    outcome.unwrap();
    simulator
}

/// Runs `test` on the first two GPUs of `machine`.
pub fn pair(machine: Machine, test: impl FnOnce(&Simulator, Device, Device) -> Result<()>) {
    on(machine, |simulator, driver| {
        test(simulator, driver.device(0)?, driver.device(1)?)
    });
}

pub fn gb200() -> Machine {
    Machine::gb200().gpus(2)
}

pub fn gh200() -> Machine {
    Machine::gh200().gpus(2)
}

#[track_caller]
pub fn message<T: Debug>(outcome: Result<T>) -> String {
    outcome.unwrap_err().to_string()
}

#[track_caller]
pub fn assert_says<T: Debug>(outcome: Result<T>, parts: &[&str]) {
    let message = message(outcome);
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(134),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}
