//! A tensor-parallel MLP on cudarc, replayed as a CUDA graph, with one thread for each GPU.
//!
//! Each layer computes `x += down * relu(up * x)`. A rank has some of the hidden units, so its
//! matmuls give a partial output, and an all-reduce adds those up. cudarc owns the stream, the
//! memory and the graph. cuda-134 borrows the stream and one buffer, for the all-reduce.
//!
//! It uses every visible GPU, and needs `libcuda.so` and `libnvrtc.so.13` on the library path.
//! The simulator's `libcuda.so` will do: `CUDA_SIM_134_GPUS` then sets the number of GPUs.

use std::{ops::Range, process::ExitCode, sync::Arc};

use cuda_134::{Driver, Team};
use cuda_134_collectives::{Collectives, Sum};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{Ptx, compile_ptx};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WIDTH: usize = 32;
const HIDDEN: usize = 64;
const LAYERS: usize = 2;
const TOKENS: usize = 5;
const TOLERANCE: f32 = 1e-4;

/// One layer's weights. Both matrices have a row of `WIDTH` for each hidden unit.
struct Layer {
    up: Vec<f32>,
    down: Vec<f32>,
}

/// Runs one rank, and gives its output for each token. Closing the team frees what it leaves.
fn run_rank(team: &Team, ptx: &Ptx, model: &[Layer], tokens: &[Vec<f32>]) -> Result<Vec<Vec<f32>>> {
    // Both crates use the GPU's primary context. cudarc's default stream cannot be captured.
    let device = team.device();
    let context = CudaContext::new(device.ordinal())?;
    // cudarc would make each launch wait for events from before the capture, which CUDA refuses.
    // SAFETY: all of this context's memory is allocated, used and freed on the one stream below.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;

    let module = context.load_module(ptx.clone())?;
    let project_up = module.load_function("project_up")?;
    let project_down = module.load_function("project_down")?;
    let add_residual = module.load_function("add_residual")?;

    // This rank's hidden units. The shares need not be equal.
    let share = HIDDEN * team.rank() / team.size()..HIDDEN * (team.rank() + 1) / team.size();
    let upload = |matrix: &[f32]| stream.clone_htod(&matrix[rows(&share)]);
    let mut weights = Vec::new();
    for layer in model {
        weights.push((upload(&layer.up)?, upload(&layer.down)?));
    }
    let mut x = stream.alloc_zeros::<f32>(WIDTH)?;
    let mut hidden = stream.alloc_zeros::<f32>(share.len())?;
    // In an `Arc`, so that cuda-134 can keep it alive for as long as its work needs it.
    let partial = Arc::new(stream.alloc_zeros::<f32>(WIDTH)?);

    // cuda-134's handles for the same stream and the same buffer.
    // SAFETY: the stream is of this GPU's primary context, lives as long as its `Arc`, and is
    // used and captured by this thread alone.
    let comm_stream = unsafe { device.borrow_stream(stream.cu_stream().cast(), stream.clone()) }?;
    let (address, _) = partial.device_ptr(&stream);
    // SAFETY: these are `partial`'s own elements on this GPU, which live as long as its `Arc`.
    let comm_partial =
        unsafe { device.borrow_buffer::<f32>(address, partial.len(), partial.clone()) }?;
    // This meets the other ranks and allocates, so it comes before the capture.
    let collectives = Collectives::new(team, partial.num_bytes())?;

    // Record the step once. The mode is thread-local because the other ranks may still be
    // allocating, which a capture in the global mode would forbid.
    let (units, width) = (share.len() as i32, WIDTH as i32);
    let per_unit = LaunchConfig::for_num_elems(units as u32);
    let per_element = LaunchConfig::for_num_elems(width as u32);
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    for (up, down) in &weights {
        let mut launch = stream.launch_builder(&project_up);
        launch.arg(&mut hidden).arg(up).arg(&x);
        // SAFETY: the types are the kernel's; `hidden` has `units` elements, `x` has `width`, and
        // `up` has their product. All outlive the graph's replays.
        unsafe { launch.arg(&units).arg(&width).launch(per_unit) }?;

        let mut launch = stream.launch_builder(&project_down);
        launch.arg(&*partial).arg(down).arg(&hidden);
        // SAFETY: as above, and `partial` has `width` elements. The kernel writes it through a
        // shared reference, but only this stream uses it.
        unsafe { launch.arg(&units).arg(&width).launch(per_element) }?;

        // In place. It is on cudarc's stream, so it is recorded between the two kernels.
        collectives.all_reduce(&comm_stream, Sum, &comm_partial, &comm_partial)?;

        let mut launch = stream.launch_builder(&add_residual);
        launch.arg(&mut x).arg(&*partial).arg(&width);
        // SAFETY: the types are the kernel's, and both buffers have `width` elements.
        unsafe { launch.launch(per_element) }?;
    }
    let graph = stream.end_capture(CUgraphInstantiate_flags(0))?;
    let graph = graph.ok_or("the capture gave no graph")?;

    let mut outputs = Vec::new();
    for token in tokens {
        stream.memcpy_htod(token, &mut x)?;
        graph.launch()?;
        // Wait with cuda-134, not with cudarc: only this wait reports a failed all-reduce.
        // After cudarc's, a late or dead rank would show as nothing but wrong numbers.
        comm_stream.synchronize()?;
        outputs.push(stream.clone_dtoh(&x)?);
    }
    Ok(outputs)
}

/// The elements of a weight matrix that belong to some hidden units.
fn rows(units: &Range<usize>) -> Range<usize> {
    units.start * WIDTH..units.end * WIDTH
}

/// The whole model on the CPU.
fn reference(model: &[Layer], token: &[f32]) -> Vec<f32> {
    let mut x = token.to_vec();
    for layer in model {
        let input = x.clone();
        for (up, down) in layer.up.chunks(WIDTH).zip(layer.down.chunks(WIDTH)) {
            let hidden: f32 = up.iter().zip(&input).map(|(w, x)| w * x).sum();
            for (x, w) in x.iter_mut().zip(down) {
                *x += w * hidden.max(0.0);
            }
        }
    }
    x
}

fn run() -> Result<()> {
    // Repeatable numbers from -0.5 to 0.5.
    let mut state = 1_u32;
    let mut random = |len| -> Vec<f32> {
        let next = |_| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            state as f32 / u32::MAX as f32 - 0.5
        };
        (0..len).map(next).collect()
    };
    let model = [(); LAYERS].map(|()| Layer {
        up: random(HIDDEN * WIDTH),
        down: random(HIDDEN * WIDTH),
    });
    let tokens = [(); TOKENS].map(|()| random(WIDTH));

    // `Driver::load` opens the same `libcuda` as cudarc, which `Driver::simulated` would not.
    let devices = Driver::load()?.devices()?;
    let ptx = compile_ptx(include_str!("kernels.cu"))?;
    let ranks = Team::on_threads(&devices, |team| run_rank(team, &ptx, &model, &tokens))?;

    let mut largest = 0.0_f32;
    for (t, token) in tokens.iter().enumerate() {
        let expected = reference(&model, token);
        for (rank, outputs) in ranks.iter().enumerate() {
            for (i, (got, want)) in outputs[t].iter().zip(&expected).enumerate() {
                let (error, first) = ((got - want).abs(), ranks[0][t][i]);
                if error.is_nan() || error > TOLERANCE || got.to_bits() != first.to_bits() {
                    let values = format!("rank {rank} has {got}, rank 0 {first}, the CPU {want}");
                    return Err(format!("token {t}, element {i}: {values}").into());
                }
                largest = largest.max(error);
            }
        }
    }
    let ranks = ranks.len();
    println!("ok: {ranks} ranks, {TOKENS} replays, largest error {largest:.1e}");
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
