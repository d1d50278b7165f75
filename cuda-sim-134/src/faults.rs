//! Making a machine misbehave, for a test of how a program copes.

use cuda_sys_134::CUresult;

use crate::{
    abi,
    exec::faults::Injected,
    model::{log::Violation, rule},
    simulator::{Process, Simulator},
};

impl Simulator {
    /// Lets `skip` more calls of a function through, and then fails one with `code`. That call has
    /// no effect, except that a sticky code, such as 700 or 719, faults its process's contexts.
    ///
    /// Naming a function that is not simulated is a violation, so that a misspelt name cannot make
    /// a test pass.
    ///
    /// # Panics
    ///
    /// If `code` is 0. The caller would take a call that did nothing for a success.
    #[track_caller]
    pub fn fail_call(&self, base_name: &str, skip: u64, code: u32) {
        if abi::is_simulated(base_name) {
            return self.inject(Some(base_name), skip, code);
        }
        let detail = format!("fail_call: the simulator lacks {base_name}");
        let violation = Violation::new(rule::NOT_SIMULATED.name, &detail);
        self.with_world(|world| world.model.log.record(violation));
    }

    /// As [`fail_call`](Self::fail_call), counting the calls of all functions.
    ///
    /// To fail each call of a program in turn, raise `skip` until
    /// [`failed_calls`](Self::failed_calls) stays empty.
    #[track_caller]
    pub fn fail_any_call(&self, skip: u64, code: u32) {
        self.inject(None, skip, code);
    }

    #[track_caller]
    fn inject(&self, function: Option<&str>, skip: u64, code: u32) {
        assert!(
            code != 0,
            "a call cannot fail with 0, which is CUDA_SUCCESS"
        );
        let order = Injected {
            function: function.map(str::to_owned),
            skip,
            code: CUresult(code),
        };
        self.with_world(|world| world.faults.calls.push(order));
    }

    /// The function of each call that has been failed on order, oldest first.
    pub fn failed_calls(&self) -> Vec<&'static str> {
        self.with_world(|world| world.faults.failed_calls.clone())
    }

    /// Lets `skip` more fabric operations through, as [`transfers`](Self::transfers) counts them,
    /// and makes the next meet a link error, which loses all, some or none of its data. Its barrier
    /// reports it if [`Machine::report_link_errors`](crate::Machine::report_link_errors) is on.
    pub fn fail_transfer(&self, skip: u64) {
        self.with_world(|world| {
            let link = &mut world.faults.link;
            link.doomed.insert(link.issued.saturating_add(skip));
        });
    }

    /// From now on a GPU's work hardly moves while another GPU's can, so a program that does not
    /// wait for it reads stale data.
    ///
    /// # Panics
    ///
    /// If the machine has no such GPU.
    #[track_caller]
    pub fn slow_gpu(&self, gpu: usize) {
        self.assert_has(gpu);
        self.with_world(|world| world.pace.slow_gpus.push(gpu));
    }

    /// Keeps queued stream work from starting until the guard is dropped. A call that waits for
    /// such work blocks until then.
    pub fn pause(&self) -> Pause {
        Pause::new(self, None)
    }

    /// As [`pause`](Self::pause), for one GPU: a peer that is late for as long as the test likes.
    ///
    /// # Panics
    ///
    /// If the machine has no such GPU.
    #[track_caller]
    pub fn pause_gpu(&self, gpu: usize) -> Pause {
        self.assert_has(gpu);
        Pause::new(self, Some(gpu))
    }

    #[track_caller]
    fn assert_has(&self, gpu: usize) {
        let gpus = self.with_world(|world| world.model.machine.gpus);
        assert!(gpu < gpus, "there is no GPU {gpu}: there are {gpus}");
    }

    /// Loads `substitute` whenever `original` is asked for. It serves this project's mutation test,
    /// and is not part of the API.
    ///
    /// # Safety
    ///
    /// The substitute's kernels touch no host memory that the original's would not.
    #[doc(hidden)]
    pub unsafe fn replace_ptx(&self, original: &str, substitute: &str) {
        let pair = (original.to_owned(), substitute.to_owned());
        self.with_world(|world| world.faults.substitutes.push(pair));
    }

    /// While `stalled`, `cuLogicalEndpointQuery` reports no endpoint as ready.
    pub fn stall_endpoints(&self, stalled: bool) {
        self.with_world(|world| world.model.endpoints_stalled = stalled);
    }
}

/// Holds back queued work while it lives. See [`Simulator::pause`].
#[derive(Debug)]
#[must_use = "the work resumes as soon as this is dropped"]
pub struct Pause {
    simulator: Simulator,
    gpu: Option<usize>,
}

impl Pause {
    fn new(simulator: &Simulator, gpu: Option<usize>) -> Self {
        simulator.with_world(|world| world.pace.pause(gpu));
        Self {
            simulator: simulator.clone(),
            gpu,
        }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.simulator
            .with_world(|world| world.pace.resume(self.gpu));
    }
}

impl Process {
    /// Ends it as a signal would: its work stops, and its endpoints lose their bindings. What it
    /// held is not listed as leaked.
    ///
    /// Its threads do go on. Their calls return `CUDA_ERROR_DEINITIALIZED`, and its pinned and
    /// managed memory stays until it is dropped.
    pub fn kill(&self) {
        self.simulator
            .with_world(|world| world.kill_process(self.id));
    }

    /// Kills it, and lets another process have its entry points though it has been leaked. It
    /// serves this project's tests, and is not part of the API.
    ///
    /// # Safety
    ///
    /// None of its entry points is called again.
    #[doc(hidden)]
    pub unsafe fn abandon(&self) {
        self.kill();
        self.slot.vacate();
    }
}
