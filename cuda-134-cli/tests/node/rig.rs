//! Workers that are threads, so that a test can vary and disturb their simulator.

use std::io::{self, BufReader};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cuda_134::Driver;
use cuda_134::sim::{Machine, Simulator};
use cuda_134_cli::node;
use cuda_134_cli::worker::{Connection, Worker, serve};

pub const ILLEGAL_ADDRESS: u32 = 700;
pub const NOT_SUPPORTED: u32 = 801;

pub fn pair() -> Machine {
    Machine::gb200().gpus(2)
}

pub fn simulator(machine: Machine) -> Simulator {
    node::simulator(machine).unwrap()
}

pub fn worker(simulator: &Simulator) -> Worker {
    worker_with(simulator, Duration::from_secs(30))
}

pub fn worker_with(simulator: &Simulator, deadline: Duration) -> Worker {
    let simulator = simulator.clone();
    Worker::new(deadline, move || {
        let ((tasks_in, tasks), (answers, answers_out)) = (io::pipe()?, io::pipe()?);
        let (simulator, process) = (simulator.clone(), Arc::new(simulator.process().unwrap()));
        let driver = Driver::on_process(Arc::clone(&process)).map_err(Into::into);
        thread::spawn(move || {
            serve(
                driver,
                Some(&simulator),
                BufReader::new(tasks_in),
                answers_out,
            )
        });
        Ok(Connection {
            tasks: Box::new(tasks),
            answers: Box::new(answers),
            stop: Box::new(move || {
                process.kill();
                "killed".to_owned()
            }),
        })
    })
}

/// Whatever the wrapping and the columns.
#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains(part), "{part:?} is not in:\n{text}");
}
