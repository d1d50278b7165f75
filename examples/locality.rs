//! A Jacobi stencil, sharded so that each locality domain's SMs sweep the cells in its own memory.
//!
//! `cargo run --release --example locality`

mod common;

use std::process::ExitCode;

use common::{Result, check};
use cuda_134::{Driver, LaunchConfig};

const WIDTH: usize = 1024;
const HEIGHT: usize = 512;
const SWEEPS: usize = 4;

fn main() -> ExitCode {
    common::run(stencil)
}

fn stencil(driver: &Driver) -> Result {
    let device = driver.device(0)?;
    let domains = device.locality_domains_with_backfill()?;
    let jacobi = device
        .load_ptx(include_str!("kernels/jacobi.ptx"))?
        .kernel("jacobi")?;

    // One address range each, so a cell's neighbour in another domain needs no halo exchange.
    let mut from = device.alloc_striped::<f64>(WIDTH * HEIGHT)?;
    let mut to = device.alloc_striped::<f64>(WIDTH * HEIGHT)?;
    println!("{device} has {} locality domain(s)", domains.len());
    for domain in &domains {
        let (index, sms) = (domain.index(), domain.context().multiprocessors());
        let memory = match from.part(index)?.locality_domain()? {
            Some(found) => format!("in the memory of domain {found}"),
            None => "not localized".to_owned(),
        };
        println!(
            "  domain {index}: {sms} SMs for cells {:?}, {memory}",
            from.range(index)?
        );
    }

    let mut expected: Vec<f64> = (0..WIDTH * HEIGHT).map(|i| (i * 37 % 101) as f64).collect();
    let main = device.stream()?;
    main.upload_into(&expected, &from)?;
    for _ in 0..SWEEPS {
        for domain in &domains {
            let cells = from.range(domain.index())?;
            let config = LaunchConfig::new(domain.context().multiprocessors(), 128);
            let (width, height) = (WIDTH as u32, HEIGHT as u32);
            let arguments = (
                &from,
                &to,
                width,
                height,
                cells.start as u32,
                cells.end as u32,
            );
            domain.stream().wait_for(&main)?;
            // SAFETY: the types are the kernel's, and both buffers hold the whole grid.
            unsafe { domain.stream().launch(&jacobi, config, arguments) }?;
        }
        for domain in &domains {
            main.wait_for(domain.stream())?;
        }
        (from, to) = (to, from);
        expected = sweep(&expected);
    }

    check("the grid", &main.download(&from)?, |i| expected[i])?;
    println!("ok: {SWEEPS} sweeps of {WIDTH} x {HEIGHT} cells match the CPU");
    Ok(())
}

fn sweep(grid: &[f64]) -> Vec<f64> {
    let cell = |i: usize| {
        if (1..WIDTH - 1).contains(&(i % WIDTH)) && (1..HEIGHT - 1).contains(&(i / WIDTH)) {
            0.25 * (grid[i - 1] + grid[i + 1] + grid[i - WIDTH] + grid[i + WIDTH])
        } else {
            grid[i]
        }
    };
    (0..grid.len()).map(cell).collect()
}
