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
    pub fn fail_any_call(&self, skip: u64, code: u32) {
        self.inject(None, skip, code);
    }

    fn inject(&self, function: Option<&str>, skip: u64, code: u32) {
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

    /// Makes the next fabric operation meet a link error, which loses all, some or none of its
    /// data. Its barrier reports it if [`Machine::report_link_errors`](crate::Machine::report_link_errors)
    /// is on.
    pub fn fail_next_transfer(&self) {
        self.with_world(|world| world.fail_next_transfer = true);
    }

    /// While `stalled`, `cuLogicalEndpointQuery` reports no endpoint as ready.
    pub fn stall_endpoints(&self, stalled: bool) {
        self.with_world(|world| world.model.endpoints_stalled = stalled);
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
}
