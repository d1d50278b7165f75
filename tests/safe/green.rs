//! Green contexts.

use std::collections::BTreeSet;
use std::thread;

use cuda_134::sim::{Machine, Simulator};
use cuda_134::{Endpoint, GreenContext, Partition, Sum, Workqueues};

use crate::rig::{self, assert_says, gb200, gh200};

/// Checks the reported counts against the simulator's own, and that no SM is in two parts.
pub fn assert_disjoint<'a>(
    simulator: &Simulator,
    parts: impl IntoIterator<Item = &'a GreenContext>,
) -> Vec<u32> {
    let sms = simulator.green_context_sms();
    let counts: Vec<u32> = parts
        .into_iter()
        .map(GreenContext::multiprocessors)
        .collect();
    assert_eq!(
        counts,
        sms.iter().map(|part| part.len() as u32).collect::<Vec<_>>()
    );
    assert_eq!(
        sms.concat().into_iter().collect::<BTreeSet<_>>().len(),
        sms.concat().len()
    );
    counts
}

#[test]
fn one_split_gives_disjoint_parts_with_their_real_counts_on_every_driver() {
    for driver in [13000, 13010, 13030, 13040] {
        rig::pair(gh200().driver(driver), |simulator, a, _| {
            let parts = a.split(&[
                Partition::sms(16),
                Partition::leftover(),
                Partition::sms(40),
            ])?;
            assert_eq!(assert_disjoint(simulator, &parts), [16, 76, 40]);
            Ok(())
        });
    }
}

#[test]
fn a_13_0_driver_rounds_up_and_names_the_version_that_options_need() {
    rig::pair(gh200().driver(13000), |simulator, a, _| {
        assert_eq!(
            assert_disjoint(simulator, &a.split(&[Partition::sms(10)])?),
            [16]
        );
        assert_says(
            a.split(&[Partition::sms(130)]),
            &["130 SMs", "17 groups of 8"],
        );
        assert_says(a.split(&[Partition::sms(8).backfill()]), &["13.1", "13.0"]);
        assert_says(
            a.split(&[Partition::sms(8).workqueues(Workqueues::Shared(1))]),
            &["13.1"],
        );
        assert_says(a.split(&[Partition::domain(0)]), &["13.4", "13.0"]);
        Ok(())
    });
}

#[test]
fn parts_take_domains_groups_and_workqueues() {
    rig::pair(gb200().domain_sms(70), |simulator, a, _| {
        let parts = a.split(&[
            Partition::sms(8)
                .in_domain(1)
                .coscheduled(4)
                .workqueues(Workqueues::Balanced(2)),
            Partition::domain(1),
            Partition::sms(74).in_domain(0).backfill(),
            Partition::leftover().workqueues(Workqueues::Shared(4)),
        ])?;
        assert_eq!(assert_disjoint(simulator, &parts), [8, 62, 74, 8]);
        let domains: Vec<_> = parts.iter().map(GreenContext::locality_domain).collect();
        assert_eq!(domains, [Some(1), Some(1), Some(0), None]);
        Ok(())
    });
}

#[test]
fn an_aligned_count_that_the_topology_refuses_shows_the_limits_and_suggests_backfill() {
    rig::pair(gh200(), |_, a, _| {
        let part = Partition::sms(128).coscheduled(8);
        assert_says(
            a.split(&[part]),
            &[
                "128 SMs in groups of 8",
                "132 SMs",
                "aligned to 8",
                "backfill",
            ],
        );
        assert_eq!(a.split(&[part.backfill()])?[0].multiprocessors(), 128);
        Ok(())
    });
    for code in [1, 915] {
        rig::pair(gb200().split_error(code), |_, a, _| {
            assert_says(
                a.split(&[Partition::sms(80).in_domain(0)]),
                &["80 SMs of domain 0", "72 in each", "backfill"],
            );
            Ok(())
        });
    }
}

#[test]
fn a_request_that_no_gpu_could_meet_makes_no_context() {
    rig::pair(gb200(), |simulator, a, _| {
        let (sms, leftover) = (Partition::sms, Partition::leftover());
        assert_says(a.split(&[sms(7)]), &["7 SMs", "even"]);
        assert_says(a.split(&[sms(0)]), &["from 2 up"]);
        assert_says(
            a.split(&[sms(u32::MAX - 1), sms(100)]),
            &["152 SMs", "add up to 4294967394"],
        );
        assert_says(a.split(&[sms(12).coscheduled(8)]), &["whole groups"]);
        assert_says(a.split(&[sms(12).coscheduled(0)]), &["empty groups"]);
        assert_says(a.split(&[leftover, leftover]), &["twice"]);
        assert_says(a.split(&[leftover.in_domain(0)]), &["no constraint"]);
        assert_says(a.split(&[sms(152), leftover]), &["nothing is left over"]);
        assert_says(
            a.split(&[Partition::domain(2)]),
            &["no locality domain 2", "has 2"],
        );
        assert!(a.split(&[])?.is_empty());
        assert_eq!(simulator.descriptors(), 0);
        assert_eq!(a.split(&[leftover])?[0].multiprocessors(), 152);
        Ok(())
    });
}

#[test]
fn a_context_may_be_dropped_before_its_busy_streams() {
    for (driver, waits) in [(13000, false), (13040, false), (13040, true)] {
        let machine = gb200().driver(driver).green_destroy_waits(waits);
        rig::pair(
            machine.foreign_events_on_green_streams(waits),
            |simulator, a, _| {
                let context = a.split(&[Partition::sms(8)])?.remove(0);
                let (stream, plain, buffer) = (context.stream()?, a.stream()?, a.alloc::<u8>(3)?);
                let pause = simulator.pause();
                stream.fill(&buffer, 5)?;
                plain.wait_for(&stream)?;
                drop((context, stream));
                assert_eq!(simulator.calls_to("cuGreenCtxDestroy"), 0);
                drop(pause);
                assert_eq!(plain.download(&buffer)?, [5; 3]);
                assert_eq!(simulator.calls_to("cuGreenCtxDestroy"), 1);
                Ok(())
            },
        );
    }
}

#[test]
fn many_threads_share_one_context_one_at_a_time() {
    rig::pair(gb200(), |_, a, b| {
        let context = a.split(&[Partition::sms(4)])?.remove(0);
        let (shared, total) = (context.stream()?, Endpoint::<u32>::new(&b, 5)?);
        let work = || -> cuda_134::Result<()> {
            for _ in 0..10 {
                let own = context.stream()?;
                own.reduce(Sum, own.upload(&[1; 5])?, total.connect(&a)?)?;
                shared.wait_for(&own)?;
                shared.record()?.synchronize()?;
                shared.is_idle()?;
            }
            Ok(())
        };
        thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(work))
                .into_iter()
                .try_for_each(|t| t.join().unwrap())
        })?;
        assert_eq!(b.stream()?.download(total.local())?, [40; 5]);
        Ok(())
    });
}

#[test]
fn a_wait_leaves_the_context_open_to_other_threads() {
    rig::pair(Machine::gb200(), |simulator, a, _| {
        let context = a.split(&[Partition::sms(8)])?.remove(0);
        let (waiting, buffer) = (context.stream()?, a.alloc::<u8>(1)?);
        let pause = simulator.pause();
        waiting.fill(&buffer, 1)?;
        let polls = simulator.calls_to("cuStreamQuery");
        thread::scope(|scope| {
            let waiter = scope.spawn(|| waiting.synchronize());
            while simulator.calls_to("cuStreamQuery") == polls {
                thread::yield_now();
            }
            // This would never return if the waiter held the context.
            context.stream()?.record()?;
            drop(pause);
            waiter.join().unwrap()
        })
    });
}

#[test]
fn a_time_is_taken_within_one_context() {
    rig::pair(gb200(), |_, a, _| {
        let green = a.split(&[Partition::sms(8)])?[0].stream()?;
        let (start, end) = (green.record_timed()?, green.record_timed()?);
        end.elapsed_since(&start)?;
        assert_says(
            end.elapsed_since(&a.stream()?.record_timed()?),
            &["one green context"],
        );
        Ok(())
    });
}
