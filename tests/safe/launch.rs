//! One's own kernels.

use cuda_134::{
    Argument, Device, Endpoint, ErrorKind, Kernel, LaunchConfig, Partition, Result, Value,
};

use crate::rig::{self, assert_says, gb200};

pub fn kernel(device: &Device, name: &str) -> Result<Kernel> {
    device
        .load_ptx(include_str!("../kernels/user.ptx"))?
        .kernel(name)
}

#[test]
fn buffers_structs_and_numbers_reach_the_kernel_on_any_stream() {
    rig::pair(gb200(), |_, a, _| {
        let affine = kernel(&a, "affine")?;
        for stream in [a.stream()?, a.split(&[Partition::sms(8)])?[0].stream()?] {
            let (input, output) = (
                stream.upload(&[1.0_f32, 2.0, 3.0])?,
                a.alloc_managed::<f32>(4)?,
            );
            let arguments = (output.slice(1..)?, &input, Value([2.0_f32, 0.5]), 3_usize);
            // SAFETY: the types are the kernel's, and both have three elements.
            unsafe { stream.launch(&affine, LaunchConfig::for_items(3, 2), arguments) }?;
            assert_eq!(*output.read()?, [0.0, 2.5, 4.5, 6.5]);
        }
        Ok(())
    });
}

#[test]
fn grids_have_three_dimensions_and_arguments_may_be_chosen_at_run_time() {
    rig::pair(gb200(), |_, a, _| {
        let (stream, count, threads) = (a.stream()?, kernel(&a, "count")?, a.alloc::<u32>(1)?);
        let arguments: &[&dyn Argument] = &[&threads, &10_u8, &true];
        for config in [
            LaunchConfig::new([2, 3], [2, 2, 2]),
            LaunchConfig::for_items(0, 32),
        ] {
            // SAFETY: the types are the kernel's, and it touches one word.
            unsafe { stream.launch(&count, config, arguments) }?;
        }
        assert_eq!(stream.download(&threads)?, [480]);
        Ok(())
    });
}

#[test]
fn dynamic_shared_memory_past_48_kib_needs_no_opting_in() {
    rig::pair(gb200(), |_, a, _| {
        let (stream, reverse) = (a.stream()?, kernel(&a, "reverse")?);
        let words = stream.upload(&(0..30_000).collect::<Vec<u32>>())?;
        let config = LaunchConfig::new(1, 256).shared_memory(120_000);
        // SAFETY: the buffer and the shared memory both hold that many words.
        unsafe { stream.launch(&reverse, config, (&words, 30_000_u32)) }?;
        assert!(stream.download(&words)?.into_iter().eq((0..30_000).rev()));
        Ok(())
    });
}

#[test]
fn a_launch_keeps_its_module_and_its_buffers() {
    rig::pair(gb200(), |simulator, a, _| {
        let (stream, affine) = (a.stream()?, kernel(&a, "affine")?);
        let (input, output) = (stream.upload(&[4.0_f32])?, a.alloc::<f32>(1)?);
        let pause = simulator.pause();
        // SAFETY: the types are the kernel's, and both have one element.
        unsafe {
            stream.launch(
                &affine,
                LaunchConfig::new(1, 1),
                (&output, input, Value([0.5_f32, 1.0]), 1_usize),
            )
        }?;
        drop(affine);
        assert_eq!(
            simulator.calls_to("cuLibraryUnload") + simulator.calls_to("cuMemFreeAsync"),
            0
        );
        drop(pause);
        assert_eq!(stream.download(&output)?, [3.0]);
        assert_eq!(
            simulator.calls_to("cuLibraryUnload") + simulator.calls_to("cuMemFreeAsync"),
            2
        );
        Ok(())
    });
}

#[test]
fn endpoint_memory_as_an_argument_gets_its_fences() {
    rig::pair(gb200(), |simulator, a, _| {
        let (stream, count, endpoint) = (
            a.stream()?,
            kernel(&a, "count")?,
            Endpoint::<u32>::new(&a, 1)?,
        );
        let before = simulator.calls_to("cuLaunchKernel");
        // SAFETY: the types are the kernel's, and it touches one word.
        unsafe {
            stream.launch(
                &count,
                LaunchConfig::new(1, 3),
                (endpoint.local(), 1_u8, true),
            )
        }?;
        assert_eq!(simulator.calls_to("cuLaunchKernel") - before, 3);
        assert_eq!(stream.download(endpoint.local())?, [3]);
        Ok(())
    });
}

#[test]
fn a_launch_that_does_not_fit_is_refused_with_the_numbers() {
    rig::pair(gb200(), |simulator, a, b| {
        let (stream, reverse, foreign) =
            (a.stream()?, kernel(&a, "reverse")?, kernel(&b, "reverse")?);
        let (words, far) = (a.alloc::<u32>(1)?, b.alloc::<u32>(1)?);
        let (one, good) = (LaunchConfig::new(1, 1), (&words, 0_u32));
        let calls = simulator.calls();
        // SAFETY: none of these is launched.
        unsafe {
            assert_says(
                stream.launch(&reverse, one, (&words,)),
                &["reverse", "takes 2 arguments", "given 1"],
            );
            assert_says(
                stream.launch(&reverse, one, (&words, 0_u64)),
                &["argument 1 has 8 bytes", "takes 4"],
            );
            assert_says(
                stream.launch(&reverse, one, (&far, 0_u32)),
                &["operand of GPU 1"],
            );
            assert_says(stream.launch(&foreign, one, good), &["operand of GPU 1"]);
            assert_says(
                stream.launch(&reverse, LaunchConfig::new(1, [32, 9]), good),
                &["288 threads", "256"],
            );
            assert_says(
                stream.launch(&reverse, LaunchConfig::new(1, [u32::MAX; 3]), good),
                &["threads"],
            );
            assert_says(
                stream.launch(&reverse, LaunchConfig::for_items(5, 0), good),
                &["0 threads"],
            );
            assert_says(
                stream.launch(&reverse, LaunchConfig::new(1, [1, 1, 65]), good),
                &["[1, 1, 65]", "64]"],
            );
            assert_says(
                stream.launch(&reverse, LaunchConfig::for_items(usize::MAX, 1), good),
                &["grid"],
            );
            assert_says(
                stream.launch(&reverse, one.shared_memory(1 << 20), good),
                &["1048576 bytes", "232448"],
            );
        }
        assert_eq!(simulator.calls(), calls);
        Ok(())
    });
}

#[test]
fn bad_code_and_missing_kernels_are_named() {
    let simulator = cuda_134::sim::Simulator::new(&gb200().driver(13000)).unwrap();
    let device = cuda_134::Driver::on_simulator(&simulator)
        .unwrap()
        .device(0)
        .unwrap();
    let header = ".version 9.0\n.target sm_90\n.address_size 64\n";
    assert_says(
        device.load_ptx(&format!("{header}.entry k() {{ frobnicate; }}")),
        &["frobnicate", "line 4"],
    );
    assert_says(
        device.load_ptx(&header.replace("9.0", "9.4")),
        &["newer than the driver"],
    );
    assert_says(device.load_ptx(".version\0 9.0"), &["NUL at byte 8"]);
    assert_says(device.load_ptx("\x7fELF"), &["`.version`"]);
    // SAFETY: the first is refused by its signature, and the simulator reads no more of the second.
    unsafe {
        assert_says(device.load_cubin(b"not a cubin"), &["11 bytes"]);
        assert_says(
            device.load_cubin(&[&b"\x7fELF"[..], &[0; 60]].concat()),
            &["NOT_SUPPORTED"],
        );
    }
    for name in ["Affine", "aff\0ine"] {
        let error = kernel(&device, name).unwrap_err();
        assert!(
            matches!(error.kind(), ErrorKind::NoSuchKernel { .. }),
            "{error}"
        );
    }
}

#[test]
fn after_a_kernel_faults_every_call_gives_that_cause_and_every_drop_is_quiet() {
    rig::leaky(gb200(), |_, driver| {
        let device = driver.device(0)?;
        let (stream, endpoint) = (device.stream()?, Endpoint::<u8>::new(&device, 8)?);
        let (buffer, managed) = (device.alloc::<u8>(8)?, device.alloc_managed::<u8>(8)?);
        // SAFETY: it takes no argument, and a trap is defined.
        unsafe { stream.launch(&kernel(&device, "fault")?, LaunchConfig::new(1, 1), ()) }?;
        let _ = (
            stream.copy(endpoint.local(), &buffer),
            stream.fill(&managed, 1),
        );
        let first = stream.synchronize().unwrap_err();
        assert!(
            first.to_string().contains("a kernel has faulted"),
            "{first}"
        );
        assert_eq!(stream.download(&buffer).unwrap_err().code(), first.code());
        assert_eq!(managed.read().unwrap_err().code(), first.code());
        Ok(())
    });
}
