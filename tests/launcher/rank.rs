//! What a rank's process does. It prints one line, with its outcome.

use std::error::Error;
use std::io;
use std::time::Duration;

use cuda_134::launcher::{self, Tcp};
use cuda_134::sim::Machine;
use cuda_134::{Bootstrap, Driver, ErrorKind, Team};

/// The variable that makes this program a rank, and says what it does after the meeting.
pub const ROLE: &str = "LAUNCHER_TEST_ROLE";
/// A deadline that no test reaches.
pub const LONG: Duration = Duration::from_secs(120);

pub fn play(role: &str) {
    match try_to_play(role) {
        Ok(outcome) => println!("{outcome}"),
        Err(error) => match (
            error.downcast_ref().map(cuda_134::Error::kind),
            error.downcast_ref(),
        ) {
            (Some(ErrorKind::Launcher { variable, .. }), _) => println!("[{variable}] {error}"),
            (Some(ErrorKind::Bootstrap { kind, .. }), _) => println!("[{kind:?}] {error}"),
            (_, Some(cause)) => println!("[{:?}] {error}", io::Error::kind(cause)),
            _ => panic!("{error}"),
        },
    }
}

fn try_to_play(role: &str) -> Result<String, Box<dyn Error>> {
    if role == "ask" {
        return Ok(launcher::is_present().to_string());
    }
    let mut tcp = launcher::from_env()?;
    let (rank, size, local) = (tcp.rank(), tcp.size(), tcp.local_rank());
    match role {
        "gather" => gather(&mut tcp, 100, LONG)?,
        "twice" => gather(&mut launcher::from_env()?, 100, LONG)?,
        "die" => {
            // SAFETY: it takes no pointer.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        "team" => {
            let device = Driver::simulated(&Machine::gb200())?.device(local)?;
            let team = Team::with_deadline(&device, tcp, LONG)?;
            let each = (4 << 20) / size;
            let all = team.all_gather(&vec![rank as u8; each])?;
            assert!(
                (0..)
                    .zip(all.chunks(each))
                    .all(|(rank, part)| part == vec![rank; each])
            );
            team.close()?;
        }
        _ => panic!("there is no role {role}"),
    }
    Ok(format!("rank {rank} of {size}, local {local}"))
}

/// One round of `each` bytes for a rank, which is checked.
pub fn gather(tcp: &mut Tcp, each: usize, deadline: Duration) -> io::Result<()> {
    let part = |rank: usize| (0..each).map(move |i| (rank * 37 + i * 3) as u8);
    let mut all = vec![0; each * tcp.size()];
    // SAFETY: no team reads these bytes.
    unsafe { tcp.all_gather(&Vec::from_iter(part(tcp.rank())), &mut all, deadline) }?;
    assert!(all.into_iter().eq((0..tcp.size()).flat_map(part)));
    Ok(())
}
