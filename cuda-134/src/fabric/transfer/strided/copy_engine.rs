//! Copies of 2-D and 3-D blocks to and from a mapped endpoint by the driver, in place of a kernel.

use std::slice;

use bytemuck::Pod;
use cuda_sys_134::{CUDA_MEMCPY2D, CUmemorytype};

use super::super::copy_engine::unsupported;
use super::super::request::Action;
use super::rows::Axis;
use super::{Rows, StridedRequest};
use crate::error::{Error, Operation, Result};
use crate::fabric::connection::{Direction, PeerSlice, Remote};
use crate::memory::{DeviceSlice, Local};
use crate::profiling::mark;
use crate::stream::Stream;

impl Stream {
    /// As [`put_strided`](Self::put_strided), by the GPU's copy engines and the rules of
    /// [`copy_to_peer`](Self::copy_to_peer). The connection is [mapped](crate::Transport::Mapped), and
    /// it takes at most one driver call for each plane, or for each row where rows are further apart
    /// than the driver's largest pitch, which is 2 GiB.
    ///
    /// # Errors
    ///
    /// Those of both. The source's rows may not overlap either. And it is
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the two blocks have one shape, whatever
    /// their pitches, or one of them is [packed](Rows::packed). The driver may refuse some pitches
    /// within one GPU.
    #[doc(alias = "cuMemcpy2DAsync")]
    pub fn copy_strided_to_peer<T: Pod>(
        &self,
        source: impl Local<T>,
        from: Rows,
        destination: impl Remote<T>,
        to: Rows,
    ) -> Result<()> {
        let (local, remote) = (source.as_slice(), destination.remote_range().0);
        mark!(
            "copy_strided_to_peer {} B to {}",
            to.bytes::<T>(),
            remote.connection
        );
        self.copy_block(local, remote, Direction::ToEndpoint, [from, to])
    }

    /// As [`get_strided`](Self::get_strided), by the GPU's copy engines.
    ///
    /// # Errors
    ///
    /// Those of [`copy_strided_to_peer`](Self::copy_strided_to_peer), whose rules apply.
    #[doc(alias = "cuMemcpy2DAsync")]
    pub fn copy_strided_from_peer<T: Pod>(
        &self,
        source: impl Remote<T>,
        from: Rows,
        destination: impl Local<T>,
        to: Rows,
    ) -> Result<()> {
        let (remote, local) = (source.remote_range().0, destination.as_slice());
        mark!(
            "copy_strided_from_peer {} B from {}",
            to.bytes::<T>(),
            remote.connection
        );
        self.copy_block(local, remote, Direction::FromEndpoint, [from, to])
    }

    fn copy_block<T: Pod>(
        &self,
        local: DeviceSlice<'_, T>,
        remote: PeerSlice<'_, T>,
        direction: Direction,
        [from, to]: [Rows; 2],
    ) -> Result<()> {
        let action = match direction {
            Direction::ToEndpoint => Action::Put,
            Direction::FromEndpoint => Action::Get,
        };
        let request =
            StridedRequest::named(Operation::Copy, action, local, remote, [from, to], None)?;
        from.check_writable(Operation::Copy)?;
        let has_bytes = request.request.bytes != 0;
        let (width, [sources, targets]) = match has_bytes {
            true => from.alike(to).ok_or_else(|| unlike(from, to))?,
            false => (0, [from.axes; 2]),
        };
        let (copy, route) = (&request.request, request.request.remote.route);
        if route.id().is_some() {
            return Err(unsupported(
                "the connection is over the fabric; connect with `Transport::Mapped`, or give the \
                 rows to `copy_many_to_peers` or `copy_many_from_peers`",
            ));
        }
        self.check_copy(copy)?;
        let remote = route.at(copy.offset);
        if has_bytes {
            request.check_apart(Operation::Copy, copy.address, remote)?;
        }
        let [source, destination] = copy.in_order(copy.address, remote);
        // The pitch of an axis with one step may be anything, and the driver's must hold a row.
        let pitch = |axis: Axis| size_of::<T>() * if axis.count > 1 { axis.pitch } else { width };
        let (bytes, height) = (width * size_of::<T>(), sources[0].count);
        let largest = self.device().capabilities().max_pitch;
        let is_pitched = pitch(sources[0]).max(pitch(targets[0])) <= largest;
        self.enqueue_copies(slice::from_ref(copy), |cuda, stream| {
            (0..sources[1].count).try_for_each(|plane| {
                let start = |first: u64, [rows, planes]: [Axis; 2], row: usize| {
                    first + (plane * pitch(planes) + row * pitch(rows)) as u64
                };
                // Memory has room for only a few rows that lie so far apart.
                if !is_pitched {
                    return (0..height).try_for_each(|row| {
                        let (from, to) = (
                            start(source, sources, row),
                            start(destination, targets, row),
                        );
                        // SAFETY: as below.
                        unsafe { cuda.cuMemcpyAsync(to, from, bytes, stream) }
                    });
                }
                let rows = CUDA_MEMCPY2D {
                    srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
                    srcDevice: start(source, sources, 0),
                    srcPitch: pitch(sources[0]),
                    dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
                    dstDevice: start(destination, targets, 0),
                    dstPitch: pitch(targets[0]),
                    WidthInBytes: bytes,
                    Height: height,
                    ..Default::default()
                };
                // SAFETY: the blocks are in bounds, share nothing and are mapped for this GPU, and the
                // queue keeps both operands alive.
                unsafe { cuda.cuMemcpy2DAsync(&rows, stream) }
            })
        })
    }
}

fn unlike(from: Rows, to: Rows) -> Error {
    let shape = |rows: Rows| [rows.axes[1].count, rows.axes[0].count, rows.width];
    let (from, to) = (shape(from), shape(to));
    unsupported(&format!(
        "the source's planes, rows and width are {from:?}, and the destination's {to:?}; give both \
         one shape, or use `put_strided` or `get_strided`"
    ))
}
