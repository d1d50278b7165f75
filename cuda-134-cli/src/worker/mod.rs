//! Keeps the driver in another process, which is replaced after any failure.
//!
//! A kernel's fault spoils every later call of its process, and nothing cancels a call that hangs.
//! So this is the only way to give each check a deadline, and to keep its failure from the others.

mod failure;
mod serve;

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::check::{Check, Route};
use crate::facts::DriverFacts;
pub(crate) use failure::{Answer, Cause, Failure};
pub(crate) use serve::Task;
pub use serve::serve;

/// For one task. The first on a GPU includes compiling the library's kernels.
const DEADLINE: Duration = Duration::from_secs(30);

/// For a process to end. One that is stuck in the kernel may never do so.
const GRACE: Duration = Duration::from_secs(2);

/// What comes before each answer, since a driver may write to standard output too.
const MARK: &str = "cuda134-answer ";

/// The two ends of something that runs `serve`.
pub struct Connection {
    pub tasks: Box<dyn Write>,
    pub answers: Box<dyn Read + Send>,
    /// Ends it, and says how it ended.
    pub stop: Box<dyn FnOnce() -> String>,
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

struct Running {
    tasks: Box<dyn Write>,
    answers: Receiver<String>,
    stop: Box<dyn FnOnce() -> String>,
}

pub struct Worker {
    connect: Rc<dyn Fn() -> io::Result<Connection>>,
    deadline: Duration,
    running: Option<Running>,
    /// Why a replacement did not start. No further one is tried.
    gone: Option<Failure>,
    hung: Vec<Route>,
}

impl Worker {
    pub fn new(deadline: Duration, connect: impl Fn() -> io::Result<Connection> + 'static) -> Self {
        Self {
            connect: Rc::new(connect),
            deadline,
            running: None,
            gone: None,
            hung: Vec::new(),
        }
    }

    /// One whose processes are started by `command`.
    pub fn of_processes(command: impl Fn() -> io::Result<Command> + 'static) -> Self {
        Self::new(DEADLINE, move || {
            let mut command = command()?;
            let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = command.spawn()?;
            Ok(Connection {
                tasks: Box::new(child.stdin.take().expect("it is piped")),
                answers: Box::new(child.stdout.take().expect("it is piped")),
                stop: Box::new(|| end(child)),
            })
        })
    }

    /// A second process on the same node.
    pub(crate) fn another(&self) -> Self {
        let connect = Rc::clone(&self.connect);
        Self::new(self.deadline, move || connect())
    }

    /// Loads the driver in a new process.
    pub(crate) fn start(&mut self) -> Answer<DriverFacts> {
        self.stop();
        let connection = (self.connect)().map_err(|error| {
            let reason = format!("cuda134 cannot start a process for its checks: {error}");
            Failure::new(Cause::Fault, reason)
        })?;
        let (sender, answers) = mpsc::channel();
        let lines = BufReader::new(connection.answers).split(b'\n');
        thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                if let Some((_, answer)) = String::from_utf8_lossy(&line).split_once(MARK) {
                    let _ = sender.send(answer.to_owned());
                }
            }
        });
        self.running = Some(Running {
            tasks: connection.tasks,
            answers,
            stop: connection.stop,
        });
        // Without persistence mode, the driver first has to start every GPU.
        self.exchange(&Task::Driver, 2 * self.deadline)
    }

    pub(crate) fn ask<T: DeserializeOwned>(&mut self, task: Task) -> Answer<T> {
        if self.running.is_none() && self.gone.is_none() {
            self.gone = self.start().err().map(|failure| {
                Failure::untried(format!("the driver no longer loads: {}", failure.reason))
            });
        }
        match &self.gone {
            Some(failure) => Err(failure.clone()),
            None => self.exchange(&task, self.deadline),
        }
    }

    /// A transport that has hung twice at one GPU is not tried there again, or a dead link would
    /// cost a deadline for every pair.
    pub(crate) fn check(&mut self, check: Check) -> Answer {
        let Check::Link(_, route) = check else {
            return self.ask(Task::Check(check));
        };
        for gpu in [route.from, route.to] {
            let is_here =
                |it: &&Route| it.fabric == route.fabric && [it.from, it.to].contains(&gpu);
            if self.hung.iter().filter(is_here).count() >= 2 {
                let transport = route.transport();
                let reason = format!("the {transport} transport has hung twice at GPU {gpu}");
                return Err(Failure::untried(reason));
            }
        }
        let answer = self.ask(Task::Check(check));
        if answer.as_ref().is_err_and(|it| it.cause == Cause::Hang) {
            self.hung.push(route);
        }
        answer
    }

    fn exchange<T: DeserializeOwned>(&mut self, task: &Task, deadline: Duration) -> Answer<T> {
        let running = self.running.as_mut().expect("it has been started");
        let line = serde_json::to_string(task).expect("a task is plain data") + "\n";
        // If this fails the process has ended, which the wait reports.
        let _ = running.tasks.write_all(line.as_bytes());
        let answer: Answer<T> = match running.answers.recv_timeout(deadline) {
            Ok(line) => serde_json::from_str(&line).unwrap_or_else(|error| {
                let reason = format!("its process gave a garbled answer: {error}");
                Err(Failure::new(Cause::Fault, reason))
            }),
            Err(RecvTimeoutError::Timeout) => {
                let reason = format!("it did not finish within {deadline:?}");
                Err(Failure::new(Cause::Hang, reason))
            }
            Err(RecvTimeoutError::Disconnected) => {
                let reason = format!("its process died ({})", self.stop());
                Err(Failure::new(Cause::Fault, reason))
            }
        };
        if answer.as_ref().is_err_and(Failure::is_fault) {
            self.stop();
        }
        answer
    }

    /// Ends the process, if there is one. The next task gets a new one.
    pub(crate) fn stop(&mut self) -> String {
        self.running.take().map_or_else(String::new, |running| {
            drop(running.tasks);
            (running.stop)()
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}

/// Its input is closed, so a healthy process ends by itself. That matters under MPS, where killing
/// a client can disturb the others.
fn end(mut child: Child) -> String {
    for _ in 0..2 {
        let start = Instant::now();
        while start.elapsed() < GRACE {
            match child.try_wait() {
                Ok(Some(status)) => return status.to_string(),
                Ok(None) => thread::sleep(Duration::from_millis(5)),
                Err(error) => return error.to_string(),
            }
        }
        let _ = child.kill();
    }
    "it cannot be killed".to_owned()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::check::LinkCheck;

    fn failure_of(script: &'static str, deadline: Duration) -> Failure {
        let mut worker = Worker::of_processes(move || {
            let mut shell = Command::new("sh");
            shell.args(["-c", script]);
            Ok(shell)
        });
        worker.deadline = deadline;
        worker.start().unwrap_err()
    }

    #[test]
    fn a_process_that_dies_is_reported_with_its_status_and_its_chatter_is_ignored() {
        let failure = failure_of("echo chatter; exit 7", DEADLINE);
        assert_eq!(failure.reason, "its process died (exit status: 7)");
    }

    #[test]
    fn a_process_that_hangs_is_given_up_at_the_deadline() {
        let failure = failure_of("exec sleep 600", Duration::from_millis(10));
        assert_eq!(failure.cause, Cause::Hang);
    }

    #[test]
    fn a_transport_that_has_hung_twice_at_a_gpu_is_still_tried_elsewhere() {
        let mut worker = Worker::new(Duration::ZERO, || unreachable!());
        let mut cause = |from, to, fabric| {
            let (_silent, answers) = mpsc::channel();
            let (tasks, stop) = (Box::new(io::sink()), Box::new(String::new));
            worker.running = Some(Running {
                tasks,
                answers,
                stop,
            });
            let check = Check::Link(LinkCheck::PutAndGet, Route { from, to, fabric });
            worker.check(check).unwrap_err().cause
        };
        assert_eq!([cause(0, 3, true), cause(3, 1, true)], [Cause::Hang; 2]);
        assert_eq!(cause(2, 3, true), Cause::Untried);
        assert_eq!([cause(0, 2, true), cause(2, 3, false)], [Cause::Hang; 2]);
    }
}
