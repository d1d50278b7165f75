//! Words of pinned host memory that kernels write and the host reads.
//!
//! They come from pages that stay until the context goes, because freeing pinned memory waits for
//! the whole GPU.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cuda_sys_134::{Api, CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};

use super::{Handle, Owned, Scope};
use crate::driver::lock;
use crate::error::Result;

const PAGE: usize = 4096;
/// Each word has a cache line of its own, on the host and on the GPU.
const SPACING: usize = 128;

pub(crate) struct Words {
    primary: Arc<Scope>,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    pages: Vec<Owned<*mut c_void>>,
    free: Vec<Addresses>,
}

#[derive(Clone, Copy)]
struct Addresses {
    host: Handle<*mut u64>,
    device: u64,
}

/// One word. Whoever gives its address to a kernel keeps it until that kernel has finished.
pub(crate) struct Word {
    words: Arc<Words>,
    addresses: Addresses,
}

impl Words {
    pub(super) fn new(primary: &Arc<Scope>) -> Arc<Self> {
        Arc::new(Self {
            primary: Arc::clone(primary),
            stock: Mutex::default(),
        })
    }

    /// A word that holds 0.
    pub(crate) fn take(self: &Arc<Self>) -> Result<Word> {
        let mut stock = lock(&self.stock);
        let addresses = loop {
            match stock.free.pop() {
                Some(addresses) => break addresses,
                None => self.grow(&mut stock)?,
            }
        };
        let word = Word {
            words: Arc::clone(self),
            addresses,
        };
        word.host().store(0, Ordering::Release);
        Ok(word)
    }

    fn grow(&self, stock: &mut Stock) -> Result<()> {
        let cuda = self.primary.enter()?;
        let mut host = ptr::null_mut();
        let mut device = 0;
        // Other GPUs read a stream's word when they wait for it.
        let flags = CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE;
        // SAFETY: the pointers are to live locals. The page is freed with `self`, which every word
        // holds.
        let page = unsafe {
            cuda.cuMemHostAlloc(&mut host, PAGE, flags)?;
            let page = Owned::new(&self.primary, host, Api::cuMemFreeHost);
            cuda.cuMemHostGetDevicePointer(&mut device, host, 0)?;
            page
        };
        stock.pages.push(page);
        stock
            .free
            .extend((0..PAGE).step_by(SPACING).map(|offset| Addresses {
                host: Handle(host.wrapping_byte_add(offset).cast()),
                device: device + offset as u64,
            }));
        Ok(())
    }
}

impl Word {
    pub(crate) fn host(&self) -> &AtomicU64 {
        // SAFETY: the address is aligned and in a page that `self.words` keeps. Kernels touch it
        // only with system-scope atomic accesses of the same size.
        unsafe { AtomicU64::from_ptr(self.addresses.host.0) }
    }

    #[inline]
    pub(crate) fn device_address(&self) -> u64 {
        self.addresses.device
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        lock(&self.words.stock).free.push(self.addresses);
    }
}
