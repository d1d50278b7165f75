//! Variables that are missing or wrong are named at once.

use crate::rank::ROLE;
use crate::rig::{Job, MPICH, OPEN_MPI, SLURM, TORCHRUN};

crate::tests![each_bad_variable_is_named, only_a_launcher_is_present];

fn each_bad_variable_is_named() {
    let secret = "CUDA_134_SECRET=0123456789abcdef0123456789abcdef";
    let at = |address| format!("{secret} CUDA_134_ADDRESS={address}");
    let cases: &[(_, &str, &[_])] = &[
        ("", "", &["[RANK]", "srun"]),
        (TORCHRUN, "RANK=", &["[RANK]", "not set"]),
        (TORCHRUN, "WORLD_SIZE=", &["[WORLD_SIZE]", "not set"]),
        (TORCHRUN, "LOCAL_RANK=", &["[LOCAL_RANK]", "not set"]),
        (TORCHRUN, "MASTER_PORT=", &["[MASTER_PORT]", "CUDA_134_JOB"]),
        (TORCHRUN, "RANK=-1", &["[RANK]", "\"-1\""]),
        (TORCHRUN, "RANK=2", &["[RANK]", "WORLD_SIZE, which is 2"]),
        (
            TORCHRUN,
            "WORLD_SIZE=0",
            &["[RANK]", "WORLD_SIZE, which is 0"],
        ),
        (
            TORCHRUN,
            "LOCAL_WORLD_SIZE=1",
            &["[LOCAL_RANK]", "LOCAL_WORLD_SIZE"],
        ),
        (
            TORCHRUN,
            "LOCAL_WORLD_SIZE=3",
            &["[LOCAL_WORLD_SIZE]", "only 2"],
        ),
        (OPEN_MPI, "PMIX_NAMESPACE=", &["[PMIX_NAMESPACE]"]),
        (MPICH, "CUDA_134_JOB=", &["[PMI_JOBID]", "CUDA_134_JOB"]),
        (MPICH, "CUDA_134_JOB= PMI_FD=0", &["[PMI_JOBID]"]),
        (SLURM, "SLURM_JOB_ID=", &["[SLURM_JOB_ID]"]),
        (SLURM, "SLURM_LOCALID=2", &["[SLURM_LOCALID]"]),
        (
            SLURM,
            "SLURM_STEP_NUM_TASKS= SLURM_NTASKS=1",
            &["[SLURM_PROCID]", "SLURM_NTASKS"],
        ),
        (
            SLURM,
            "CUDA_134_LAUNCHER=pbs",
            &["[CUDA_134_LAUNCHER]", "pbs"],
        ),
        (SLURM, "CUDA_134_DEADLINE=-3", &["[CUDA_134_DEADLINE]"]),
        (SLURM, secret, &["[CUDA_134_ADDRESS]", "not set"]),
        (
            SLURM,
            "CUDA_134_ADDRESS=localhost:1",
            &["[CUDA_134_SECRET]", "not set"],
        ),
        (
            SLURM,
            "CUDA_134_ADDRESS=localhost:1 CUDA_134_SECRET=abc",
            &["[CUDA_134_SECRET]", "3 bytes"],
        ),
        (
            SLURM,
            &at("localhost"),
            &["[CUDA_134_ADDRESS]", "host:port"],
        ),
        (
            TORCHRUN,
            &at("localhost:29500"),
            &["[CUDA_134_ADDRESS]", "MASTER_PORT"],
        ),
    ];
    for (launcher, changes, expected) in cases {
        Job::new(launcher, 2).start_with(1, changes).says(expected);
    }
}

fn only_a_launcher_is_present() {
    let batch_script = "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=4 SLURM_JOB_ID=41";
    for (launcher, changes, expected) in [
        ("", "", false),
        (batch_script, "", false),
        (batch_script, "SLURM_STEP_ID=4294967290", false),
        (SLURM, "CUDA_134_LAUNCHER=none", false),
        (SLURM, "", true),
        (TORCHRUN, "RANK=", true),
        (OPEN_MPI, "", true),
        (MPICH, "", true),
    ] {
        let rank = Job::new(launcher, 2).start_with(0, &format!("{ROLE}=ask {changes}"));
        assert_eq!(rank.outcome(), expected.to_string(), "{launcher} {changes}");
    }
}
