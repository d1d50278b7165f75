//! Shapes of data that is not one range. A transfer of any of them is one launch, with no packing.
//!
//! | Data | Its shape | Moved by |
//! |---|---|---|
//! | equal pages, as in a KV cache, named by lists of indices | [`Pages`] | [`put_indexed`](crate::Stream::put_indexed), [`get_indexed`](crate::Stream::get_indexed) |
//! | a block or a face of a 2-D or 3-D array | [`Rows`] | [`put_strided`](crate::Stream::put_strided), [`get_strided`](crate::Stream::get_strided), [`reduce_strided`](crate::Stream::reduce_strided) |

pub use crate::fabric::{Pages, Rows};
