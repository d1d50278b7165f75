//! A retained primary context, and ownership of the driver's handles within it.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use cuda_sys_134::{Api, CUcontext, CUdevice, CallError};

use crate::device::Device;
use crate::driver::Cuda;
use crate::error::Result;

pub(crate) struct Primary {
    cuda: Arc<Cuda>,
    device: CUdevice,
    raw: Handle<CUcontext>,
}

impl Primary {
    pub(super) fn retain(device: &Device) -> Result<Arc<Self>> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        unsafe {
            device
                .cuda()
                .cuDevicePrimaryCtxRetain(&mut raw, device.raw())
        }?;
        Ok(Arc::new(Self {
            cuda: Arc::clone(device.cuda()),
            device: device.raw(),
            raw: Handle(raw),
        }))
    }

    #[inline]
    pub(crate) fn cuda(&self) -> &Cuda {
        &self.cuda
    }

    /// Makes the context current until the guard drops, and then restores the caller's.
    pub(crate) fn enter(&self) -> Result<Entered<'_>> {
        // SAFETY: the context is retained for as long as the guard borrows it.
        unsafe { self.cuda.cuCtxPushCurrent(self.raw.0) }?;
        Ok(Entered {
            cuda: &self.cuda,
            _thread: PhantomData,
        })
    }
}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: this undoes our own retain, and all that we made in the context holds `self`.
        let _ = unsafe { self.cuda.cuDevicePrimaryCtxRelease(self.device) };
    }
}

/// The entry points, with a context current on this thread.
pub(crate) struct Entered<'a> {
    cuda: &'a Cuda,
    _thread: PhantomData<*const ()>,
}

impl std::ops::Deref for Entered<'_> {
    type Target = Api;

    fn deref(&self) -> &Api {
        self.cuda
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        let mut popped = ptr::null_mut();
        // SAFETY: this thread pushed a context when the guard was made.
        let _ = unsafe { self.cuda.cuCtxPopCurrent(&mut popped) };
    }
}

/// A value that names something inside the driver.
#[derive(Clone, Copy)]
pub(crate) struct Handle<H: Copy>(pub(crate) H);

// SAFETY: this wraps only the driver's handles, which any thread may pass to the driver.
unsafe impl<H: Copy> Send for Handle<H> {}
// SAFETY: as above.
unsafe impl<H: Copy> Sync for Handle<H> {}

type Destroy<H> = unsafe fn(&Api, H) -> Result<(), CallError>;

/// A handle that is destroyed on drop, in its context.
pub(crate) struct Owned<H: Copy> {
    primary: Arc<Primary>,
    raw: Handle<H>,
    destroy: Option<Destroy<H>>,
}

impl<H: Copy> Owned<H> {
    /// # Safety
    ///
    /// `raw` is live, nothing else destroys it, and the caller drops or closes the result only when
    /// calling `destroy` is allowed.
    pub(crate) unsafe fn new(primary: &Arc<Primary>, raw: H, destroy: Destroy<H>) -> Self {
        Self {
            primary: Arc::clone(primary),
            raw: Handle(raw),
            destroy: Some(destroy),
        }
    }

    #[inline]
    pub(crate) fn raw(&self) -> H {
        self.raw.0
    }

    pub(crate) fn primary(&self) -> &Arc<Primary> {
        &self.primary
    }

    /// Destroys the handle now. It is tried once, whatever the outcome.
    pub(crate) fn close(&mut self) -> Result<()> {
        let Some(destroy) = self.destroy.take() else {
            return Ok(());
        };
        // Most destructors need no current context, so a failure to enter is no reason to leak.
        let _entered = self.primary.enter();
        // SAFETY: `new`'s caller vouched for it, and `take` makes this the only time.
        Ok(unsafe { destroy(self.primary.cuda(), self.raw.0) }?)
    }

    /// Gives up on destroying it.
    pub(crate) fn leak(&mut self) {
        if self.destroy.take().is_some() {
            std::mem::forget(Arc::clone(&self.primary));
        }
    }
}

impl<H: Copy> Drop for Owned<H> {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
