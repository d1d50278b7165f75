//! `Team::on_threads`.

use std::error::Error;
use std::panic;
use std::sync::Barrier;

use cuda_134::Team;
use cuda_134::sim::Machine;
use harness::simulated;

#[test]
fn it_gives_each_ranks_result_and_frees_their_windows() {
    simulated::on(Machine::gb200(), |_, driver| {
        let lens = Team::on_threads(&driver.devices()?, |team| {
            team.window::<u8>(5)
                .map(|window| window.len() + team.rank())
        })?;
        assert_eq!(lens, [5, 6, 7, 8]);
        assert_eq!(Team::on_threads(&[], |team| team.device_uuid(0))?, []);
        Ok(())
    });
}

#[test]
fn it_gives_the_error_that_caused_the_others() {
    simulated::on(Machine::gb200(), |_, driver| {
        let outcome = Team::on_threads(&driver.devices()?, |team| {
            team.device_uuid(if team.rank() == 2 { 9 } else { 0 })?;
            team.window::<u8>(5).map(drop)
        });
        assert_fails!(outcome => NoSuchIndex { index: 9 });
        Ok(())
    });
}

#[test]
fn the_callers_own_error_is_given_though_others_failed_on_hearing_of_it() {
    simulated::on(Machine::gb200(), |_, driver| {
        let others_failed = Barrier::new(4);
        let outcome = Team::on_threads(&driver.devices()?, |team| {
            let part = team.split(0, 0)?;
            if team.rank() != 2 {
                let closed = part.close();
                others_failed.wait();
                return Ok(closed?);
            }
            drop(part);
            others_failed.wait();
            Err::<(), Box<dyn Error + Send + Sync>>("its own".into())
        });
        assert_eq!(outcome.unwrap_err().to_string(), "its own");
        Ok(())
    });
}

#[test]
fn a_ranks_panic_ends_the_others_and_reaches_the_caller() {
    simulated::on(Machine::gb200(), |_, driver| {
        let devices = driver.devices()?;
        let rank = |team: &Team| match team.rank() {
            1 => panic::resume_unwind(Box::new(7_u8)),
            _ => team.window::<u8>(5).map(drop),
        };
        let run = panic::AssertUnwindSafe(|| Team::on_threads(&devices, rank));
        assert_eq!(
            panic::catch_unwind(run).unwrap_err().downcast_ref(),
            Some(&7_u8)
        );
        Ok(())
    });
}
