//! What the library keeps in a GPU's primary context.

mod kernels;
mod owned;
mod scope;
mod words;

use std::sync::Arc;

use crate::device::{Device, Slot};
use crate::error::Result;
pub(crate) use kernels::{Builtin, Entry, Kernels, Shape, make_ready};
pub(crate) use owned::{Handle, Owned};
pub(crate) use scope::Scope;
pub(crate) use words::{Word, Words};

pub(crate) struct Context {
    pub(crate) ordinal: usize,
    pub(crate) kernels: Kernels,
    pub(crate) words: Arc<Words>,
    pub(crate) primary: Arc<Scope>,
}

impl Device {
    pub(crate) fn context(&self) -> Result<Arc<Context>> {
        self.cached(Slot::Context, || {
            let primary = Scope::primary(self)?;
            Ok(Context {
                ordinal: self.ordinal(),
                kernels: Kernels::load(self, &primary)?,
                words: Words::new(&primary),
                primary,
            })
        })
    }
}
