//! Reports on the library in `CUDA_134_LIBRARY`, for `cargo xtask verify`. It calls nothing but
//! the loader and `cuInit`.

use std::env;
use std::error::Error;
use std::ffi::c_void;
use std::process::ExitCode;

use cuda_sys_134::{Api, FUNCTIONS, LIBRARY_VARIABLE};
use libloading::Library;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let outcome = match env::args().nth(1).as_deref() {
        Some("exports") => exports(),
        Some("addresses") => addresses(),
        Some("init") => init(),
        _ => Err("usage: probe_driver exports|addresses|init".into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The library exports every function's symbol.
fn exports() -> Result {
    let library = open()?;
    let symbols = FUNCTIONS.iter().map(|function| function.symbol);
    let missing: Vec<_> = symbols
        .chain(["cuGetProcAddress"])
        .filter(|symbol| export(&library, symbol).is_none())
        .collect();
    if !missing.is_empty() {
        return Err(format!("not exported: {}", missing.join(", ")).into());
    }
    println!("{} functions exported", FUNCTIONS.len());
    Ok(())
}

/// The loader finds each function that is as old as the driver at its export, and finds no other.
fn addresses() -> Result {
    let api = Api::load()?;
    let library = open()?;
    let (mut present, mut wrong) = (0, Vec::new());
    for function in FUNCTIONS {
        let found = api.address(function).map(|address| address.as_ptr());
        let exported = export(&library, function.symbol);
        let expected = function.version <= api.version();
        if found.is_some() != expected || (expected && found != exported) {
            let (name, symbol) = (function.name, function.symbol);
            wrong.push(format!("{name} is {found:?}, and {symbol} is {exported:?}"));
        }
        present += usize::from(expected);
    }
    if !wrong.is_empty() {
        return Err(wrong.join("\n").into());
    }
    println!(
        "CUDA {}: {present} functions at their exports, and {} newer ones absent",
        api.version(),
        FUNCTIONS.len() - present
    );
    Ok(())
}

fn init() -> Result {
    Ok(Api::load()?.init()?)
}

fn open() -> Result<Library> {
    let path = env::var_os(LIBRARY_VARIABLE).ok_or(format!("set {LIBRARY_VARIABLE}"))?;
    // SAFETY: whoever sets the variable vouches for the library.
    Ok(unsafe { Library::new(path) }?)
}

fn export(library: &Library, symbol: &str) -> Option<*mut c_void> {
    // SAFETY: the address is only compared.
    let address = unsafe { library.get::<*mut c_void>(symbol) };
    address.ok().map(|address| *address)
}
