//! A team of threads, made and closed around one function.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use super::session::HEARD_OF_FAILURE;
use super::{Team, Threads};
use crate::device::Device;
use crate::error::{Error, Result};

impl Team {
    /// Runs `rank` on a thread for each of `devices`, as the ranks of a new team, and gives their
    /// results in rank order. It closes the team, which frees the windows that were only dropped.
    ///
    /// `rank` may have any error type that this crate's converts to, such as `anyhow::Error` or
    /// `Box<dyn Error + Send + Sync>`. A closure that ends in `Ok(..)` has to name it.
    ///
    /// ```
    /// use cuda_134::{Driver, Result, Team, sim::Machine};
    ///
    /// let driver = Driver::simulated(&Machine::gb200())?;
    /// let ranks = Team::on_threads(&driver.devices()?, |team| Result::<_>::Ok(team.rank()))?;
    /// assert_eq!(ranks, [0, 1, 2, 3]);
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// A rank that fails leaves the team, so the others fail at their next collective or deadline. The
    /// error is that of the first rank to fail, passing over those that only heard of another's failure.
    ///
    /// # Panics
    ///
    /// If `rank` does, once all threads have ended.
    pub fn on_threads<R: Send, E: From<Error> + Send>(
        devices: &[Device],
        rank: impl Fn(&Self) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        let failures = AtomicUsize::new(0);
        // The least key is the cause. The error's own type tells nothing.
        let with_key = |error: E| {
            let turn = failures.fetch_add(1, Ordering::Relaxed);
            ((HEARD_OF_FAILURE.get(), turn), error)
        };
        let run = &|device, bootstrap| {
            let team = Self::new(device, bootstrap).map_err(|error| with_key(error.into()))?;
            let result = rank(&team).map_err(with_key)?;
            team.close().map_err(|error| with_key(error.into()))?;
            Ok(result)
        };
        let (mut results, mut errors) = (Vec::new(), Vec::new());
        thread::scope(|scope| {
            let threads: Vec<_> = (devices.iter().zip(Threads::group(devices.len())))
                .map(|(device, bootstrap)| scope.spawn(move || run(device, bootstrap)))
                .collect();
            for thread in threads {
                match thread.join() {
                    Ok(Ok(result)) => results.push(result),
                    Ok(Err(error)) => errors.push(error),
                    Err(cause) => panic::resume_unwind(cause),
                }
            }
        });
        let cause = errors.into_iter().min_by_key(|(key, _)| *key);
        cause.map_or(Ok(results), |(_, error)| Err(error))
    }
}
