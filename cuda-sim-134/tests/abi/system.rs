//! The program's own memory: what kernels may do to it, and where its pages go.

use std::ptr::null_mut;

use crate::{rig::*, unified::*};

/// Fresh pages that start at a multiple of [`PAGE`].
struct Area {
    mapping: *mut libc::c_void,
    size: usize,
    start: u64,
}

fn map(at: u64, size: u64, rights: i32, flags: i32) -> *mut libc::c_void {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a fixed address is in an `Area` that no work is using.
    let mapping = unsafe { libc::mmap(as_pointer(at), size as usize, rights, flags, -1, 0) };
    assert_ne!(mapping, libc::MAP_FAILED);
    mapping
}

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

impl Area {
    fn new(pages: u64) -> Self {
        let size = (pages + 1) * PAGE;
        let mapping = map(0, size, READ_WRITE, 0);
        // SAFETY: the advice changes no content. A huge page would populate its neighbours.
        unsafe { libc::madvise(mapping, size as usize, libc::MADV_NOHUGEPAGE) };
        let start = (mapping.expose_provenance() as u64).next_multiple_of(PAGE);
        Self {
            mapping,
            size: size as usize,
            start,
        }
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        // SAFETY: the area owns its addresses.
        unsafe { libc::munmap(self.mapping, self.size) };
    }
}

fn numa() -> Machine {
    Machine::gb200().memory_mode(MemoryMode::Numa)
}

#[test]
fn a_page_is_nowhere_until_the_cpu_writes_it() {
    for (page_size, neighbour) in [(4096, Nowhere), (65536, Host)] {
        let (rig, area) = (Rig::on(Machine::gb200().page_size(page_size)), Area::new(3));
        cpu_write(area.start, 1);
        cpu_read(area.start + PAGE);
        assert_eq!(rig.pages(area.start), [Host, Nowhere, Nowhere]);
        assert_eq!(
            rig.residency(area.start, 2 * PAGE, PAGE, 0),
            [(2, -1), (0, -2)]
        );
        // SAFETY: the call has no precondition.
        if unsafe { libc::sysconf(libc::_SC_PAGESIZE) } == 4096 {
            assert_eq!(rig.pages(area.start + 4096), [neighbour]);
        }
    }
}

#[test]
fn kernels_and_prefetches_move_pages_as_the_mode_says() {
    let hmm = || Machine::h100().sam_migration(true);
    for (machine, expected) in [
        (numa(), [Host, Gpu(0), Gpu(1), Gpu(0), Nowhere]),
        (hmm(), [Gpu(0), Gpu(0), Gpu(1), Gpu(0), Nowhere]),
        (
            numa().sam_migration(false),
            [Host, Host, Host, Host, Nowhere],
        ),
        (
            Machine::gb200().sam_migration(true),
            [Host, Host, Host, Host, Nowhere],
        ),
        (Machine::h100(), [Host, Host, Host, Host, Nowhere]),
    ] {
        for track in [true, false] {
            let (rig, area) = (
                Rig::on(machine.clone().track_cpu_writes(track)),
                Area::new(5),
            );
            let page = |index: u64| area.start + index * PAGE;
            for index in [0, 2, 3] {
                cpu_write(page(index), 1);
            }
            rig.gpu_write(rig.stream, page(0), 2);
            rig.gpu_write(rig.stream, page(1), 3);
            rig.prefetch(page(2), 1, on_gpu(1));
            rig.advise(page(3), 1, PREFERRED, on_gpu(0));
            rig.gpu_read(rig.stream, page(3), 1);
            assert_eq!(rig.pages(area.start), expected, "{machine:?}");
            assert_eq!([0, 1, 2].map(|index| cpu_read(page(index))), [2, 3, 1]);
        }
    }
}

#[test]
fn under_cdmm_a_prefetch_goes_to_the_node_nearest_the_gpu() {
    let (rig, area) = (
        Rig::on(Machine::gb200().host_numa_residency(true)),
        Area::new(1),
    );
    rig.prefetch(area.start, PAGE, on_gpu(3));
    assert_eq!(rig.residency(area.start, PAGE, PAGE, PAGE), [(3, 1)]);
}

#[test]
fn a_kernels_own_writes_leave_its_pages_on_its_gpu() {
    for seed in 0..4 {
        let (rig, area) = (Rig::on(numa().seed(seed)), Area::new(3));
        rig.run(c"sweep", rig.stream, area.start, PAGE / 2);
        ok!(rig.cuStreamSynchronize(rig.stream));
        assert_eq!(rig.pages(area.start), [Gpu(0), Gpu(0), Nowhere]);
        assert_eq!(cpu_read(area.start + PAGE), PAGE as u32 / 4);
    }
}

#[test]
fn an_entry_ends_with_its_mapping_and_at_a_tracked_write() {
    for track in [true, false] {
        let (rig, area) = (Rig::on(numa().track_cpu_writes(track)), Area::new(4));
        rig.prefetch(area.start, 4 * PAGE, on_gpu(1));
        map(area.start, 2 * PAGE, READ_WRITE, libc::MAP_FIXED);
        for offset in (PAGE..3 * PAGE).step_by(4096) {
            cpu_write(area.start + offset, 1);
        }
        cpu_read(area.start + 3 * PAGE);
        let written = if rig.simulator.tracks_cpu_writes() {
            Host
        } else {
            Gpu(1)
        };
        assert_eq!(rig.pages(area.start), [Nowhere, written, written, Gpu(1)]);
    }
}

#[test]
fn a_rounded_range_may_lack_real_pages_at_its_ends() {
    // Far from the addresses that the system hands out, so that the holes stay empty.
    let start = 0x20_0000_0000;
    let (inside, size) = (start + PAGE / 2, PAGE);
    // SAFETY: the call has no precondition.
    let real_page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let first = inside / real_page * real_page;
    let mapping = map(
        first,
        inside + size - first,
        READ_WRITE,
        libc::MAP_FIXED_NOREPLACE,
    );
    let area = Area {
        mapping,
        size: (inside + size - first) as usize,
        start,
    };

    let rig = Rig::on(numa().residency_needs_alignment(true));
    rig.prefetch(area.start, 2 * PAGE, on_gpu(1));
    assert_eq!(rig.residency(area.start, 2 * PAGE, PAGE, PAGE), [(1, 1); 2]);
    refused!(
        "not-unified",
        rig.cuMemAdvise(area.start, 3 * PAGE as usize, READ_MOSTLY, on_host())
    );
    rig.run(c"store", rig.stream, area.start + 2 * PAGE, 1);
    rig.faults_on_address("global-out-of-range");
}

#[test]
fn a_kernel_cannot_write_read_only_memory() {
    let (rig, area) = (Rig::new(), Area::new(1));
    map(area.start, PAGE, libc::PROT_READ, libc::MAP_FIXED);
    rig.gpu_read(rig.stream, area.start, 0);
    rig.run(c"store", rig.stream, area.start, 1);
    rig.faults_on_address("global-out-of-range");
}

#[test]
fn only_kernels_and_only_with_attribute_88_reach_system_memory() {
    let (rig, area) = (Rig::new(), Area::new(1));
    refused!(
        "copy-range",
        rig.cuMemsetD8Async(area.start, 0, 1, null_mut())
    );

    let rig = Rig::on(Machine::gb200().pageable_memory_access(false));
    rig.was_refused(
        rig.try_prefetch(area.start, 1, on_host()),
        "no-pageable-access",
        CUresult::CUDA_ERROR_INVALID_VALUE,
    );
    refused!(
        "no-pageable-access",
        rig.cuMemAdvise(area.start, 1, ACCESSED_BY, on_gpu(0))
    );
    rig.run(c"store", rig.stream, area.start, 1);
    rig.faults_on_address("global-out-of-range");
}

#[test]
fn a_tebibyte_with_few_samples_is_cheap() {
    const HALF: u64 = 1 << 39;
    let (rig, area) = (Rig::new(), Area::new(2 * HALF / PAGE));
    cpu_write(area.start + HALF, 1);
    assert_eq!(
        rig.residency(area.start, 2 * HALF, HALF, 1 << 30),
        [(0, -2), (2, -1)]
    );
}
