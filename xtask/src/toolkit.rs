//! NVIDIA's toolkits, fetched as pinned wheels and cached under `target/`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use crate::shell;

/// The versions of the wheels that make up one toolkit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub compiler: &'static str,
    runtime: &'static str,
    /// Without it, only the headers and ptxas are fetched, and the toolkit compiles no CUDA C++.
    cccl: Option<&'static str>,
}

/// Writes PTX 9.0, which every supported driver takes.
pub const CUDA_13_0: Release = Release {
    compiler: "13.0.88",
    runtime: "13.0.96",
    cccl: Some("13.0.85"),
};
/// Writes PTX 9.3, the first with the fabric instructions.
pub const CUDA_13_3: Release = Release {
    compiler: "13.3.73",
    runtime: "13.3.29",
    cccl: Some("13.3.3.4.1"),
};
/// Writes PTX 9.4, the first with fabric atomics.
pub const CUDA_13_4: Release = Release {
    compiler: "13.4.92",
    runtime: "13.4.92",
    cccl: Some("13.3.4.3.1"),
};
/// The source of the bindings, and the newest ptxas.
pub const CUDA_13_5: Release = Release {
    compiler: "13.5.37",
    runtime: "13.5.76",
    cccl: None,
};

impl Release {
    /// This toolkit, downloaded unless it is in the cache.
    pub fn fetch(self) -> Result<Toolkit> {
        let Self {
            compiler,
            runtime,
            cccl,
        } = self;
        let mut wheels = vec![
            format!("nvidia-cuda-nvcc=={compiler}"),
            format!("nvidia-cuda-runtime=={runtime}"),
        ];
        let mut folder = format!("{compiler}_{runtime}");
        if let Some(cccl) = cccl {
            wheels.extend([
                format!("nvidia-cuda-crt=={compiler}"),
                format!("nvidia-nvvm=={compiler}"),
                format!("nvidia-cuda-cccl=={cccl}"),
            ]);
            folder += &format!("_{cccl}");
        }
        install(&format!("CUDA {compiler}"), &folder, &wheels).map(Toolkit)
    }

    /// The folder of this release's NVRTC libraries, likewise.
    pub fn fetch_nvrtc(self) -> Result<PathBuf> {
        let version = self.compiler;
        let wheels = [format!("nvidia-cuda-nvrtc=={version}")];
        let folder = format!("nvrtc_{version}");
        Ok(install(&format!("NVRTC {version}"), &folder, &wheels)?.join("lib"))
    }
}

/// Unpacks NVIDIA's `wheels`, and returns their common root.
fn install(what: &str, folder: &str, wheels: &[String]) -> Result<PathBuf> {
    Ok(unpack(what, folder, wheels)?.join("nvidia/cu13"))
}

/// Unpacks `wheels` into a folder of the cache, unless it exists, and returns that folder.
pub fn unpack(what: &str, folder: &str, wheels: &[impl AsRef<OsStr>]) -> Result<PathBuf> {
    let dir = shell::work_dir("toolkits")?.join(folder);
    fill_once(&dir, |staging| {
        println!("fetching {what}");
        shell::run(
            shell::tool("PYTHON", "python3")
                .args(["-m", "pip", "install", "--quiet", "--no-deps"])
                .args(["--only-binary=:all:", "--target"])
                .arg(staging)
                .args(wheels),
        )
        .map(drop)
    })
    .with_context(|| format!("cannot fetch {what}, which takes Python and pip"))?;
    Ok(dir)
}

/// Creates `dir` with `fill` unless it exists. The folder gets its name only once it is complete,
/// so an interrupted download is never mistaken for a whole one.
pub fn fill_once(dir: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    // Checks that run at once often want the same download.
    static DOWNLOADING: Mutex<()> = Mutex::new(());
    let turn = (!dir.exists()).then(|| DOWNLOADING.lock());
    if turn.is_none() || dir.exists() {
        return Ok(());
    }
    let parent = dir.parent().context("the cache has no parent folder")?;
    let staging = tempfile::Builder::new()
        .prefix("partial-")
        .tempdir_in(parent)?;
    fill(staging.path())?;
    match fs::rename(staging.path(), dir) {
        // Another run finished the same download first.
        Err(_) if dir.exists() => Ok(()),
        result => Ok(result?),
    }
}

/// An unpacked toolkit.
#[derive(Debug)]
pub struct Toolkit(PathBuf);

impl Toolkit {
    /// The folder that holds `cuda.h`.
    pub fn include(&self) -> PathBuf {
        self.0.join("include")
    }

    /// The folder that holds nvcc.
    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    /// Compiles `source` for `target` to the file `output`, with our headers on the include path,
    /// and returns that PTX.
    pub fn compile(&self, source: &Path, target: &str, output: &Path) -> Result<String> {
        self.compile_with(&[], source, target, output)
    }

    /// As [`compile`](Self::compile), for inline assembly that this toolkit's ptxas does not know.
    pub fn compile_unchecked(&self, source: &Path, target: &str, output: &Path) -> Result<String> {
        // nvcc has ptxas check its output, which with this flag reads nothing.
        self.compile_with(&["-Xptxas=--version"], source, target, output)
    }

    fn compile_with(
        &self,
        flags: &[&str],
        source: &Path,
        target: &str,
        output: &Path,
    ) -> Result<String> {
        shell::run(
            Command::new(self.bin().join("nvcc"))
                .args(flags)
                .current_dir(shell::root())
                // These would change the output from one machine to the next.
                .env_remove("NVCC_PREPEND_FLAGS")
                .env_remove("NVCC_APPEND_FLAGS")
                .args([
                    "-std=c++17",
                    "--Werror=all-warnings",
                    "-ptx",
                    "-arch",
                    target,
                ])
                .args(["-I", "cuda-sys-134/include"])
                .args(["-I", "cuda-134/kernels/include"])
                .arg(source)
                .arg("-o")
                .arg(output),
        )?;
        shell::read(output)
    }

    /// Assembles a PTX file for `target`, such as `sm_100`, and discards the result. It gives what
    /// ptxas prints of the registers and the memory of each kernel.
    pub fn assemble(&self, ptx: &Path, target: &str) -> Result<String> {
        self.assemble_into(ptx, target, tempfile::NamedTempFile::new()?.path())
    }

    /// As [`assemble`](Self::assemble), keeping the result in the file `cubin`.
    pub fn assemble_into(&self, ptx: &Path, target: &str, cubin: &Path) -> Result<String> {
        let output = Command::new(self.0.join("bin/ptxas"))
            .args(["--warning-as-error", "--verbose"])
            // From 13.5 it warns of any recursion, which the simulator's tests have on purpose.
            .arg("--suppress-stack-size-warning")
            .args(["--gpu-name", target, "--output-file"])
            .args([cubin, ptx])
            .output()
            .context("cannot start ptxas")?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(
            output.status.success(),
            "ptxas failed on {} for {target}:\n{log}",
            ptx.display()
        );
        Ok(log)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_failed_download_is_not_cached_and_a_whole_one_is() {
        let cache = tempfile::tempdir().unwrap();
        let dir = cache.path().join("toolkit");

        let failed = fill_once(&dir, |staging| {
            shell::write(&staging.join("half"), "")?;
            bail!("the connection dropped")
        });
        assert!(failed.is_err());
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);

        fill_once(&dir, |staging| shell::write(&staging.join("whole"), "")).unwrap();
        fill_once(&dir, |_| bail!("fetched twice")).unwrap();
        assert!(dir.join("whole").exists());
    }
}
