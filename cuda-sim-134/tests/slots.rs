//! The limit on live processes. It takes every slot, so it needs a program of its own.

use cuda_sim_134::{Error, Machine, Simulator};
use cuda_sys_134::{Api, CUresult, CallError};

#[test]
fn each_of_128_processes_has_its_own_entry_points_and_gives_them_back() {
    let start = |gpus| {
        Simulator::new(&Machine::gb200().gpus(gpus))
            .unwrap()
            .process()
    };
    let count = |api: &Api| {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { api.cuDeviceGetCount(&mut count) }.map(|()| count as usize)
    };

    let mut processes: Vec<_> = (1..=128).map(|gpus| start(gpus).unwrap()).collect();
    assert!(matches!(
        start(1),
        Err(Error::TooManyProcesses { limit: 128, .. })
    ));
    let mut tables = Vec::new();
    for (index, process) in processes.iter().enumerate() {
        // SAFETY: entry points are static code, which answers with an error once its process ends.
        let api = unsafe { Api::from_get_proc_address(process.get_proc_address()) }.unwrap();
        api.init().unwrap();
        assert_eq!(count(&api), Ok(index + 1));
        tables.push(api);
    }

    processes.remove(5);
    assert!(matches!(
        count(&tables[5]),
        Err(CallError::Failed {
            code: CUresult::CUDA_ERROR_DEINITIALIZED,
            ..
        })
    ));
    start(1).unwrap();
}
