//! The check of remote atomics.

use cuda_134::atomic::Counter;
use cuda_134::{BitAnd, BitOr, BitXor, Max, Min};

use super::data::{compare, values};
use super::link::Link;
use crate::Result;

/// Updates the middle one of three counters in each way, and compares every old value and all three.
macro_rules! update {
    ($link:expr, $type:ty) => {{
        let (link, mut counters) = ($link, values::<$type>(0, 3));
        let (endpoint, peer) = link.endpoint::<Counter<$type>>(3)?;
        let initial = Vec::from_iter(counters.iter().copied().map(Counter::new));
        link.far.upload_into(&initial, endpoint.local())?;
        link.far.synchronize()?;
        let (stream, counter) = (&link.near, peer.counter(1)?);
        let old = stream.device().alloc::<$type>(1)?;
        for (step, value) in values::<$type>(1, 9).into_iter().enumerate() {
            let before = counters[1];
            let (name, after) = [
                ("fetch-and-add", before.wrapping_add(value)),
                ("minimum", before.min(value)),
                ("maximum", before.max(value)),
                ("and", before & value),
                ("or", before | value),
                ("xor", before ^ value),
                ("exchange", value),
                ("swap that must fail", before),
                ("swap", value),
            ][step];
            match step {
                0 => stream.fetch_add(counter, value, &old),
                1 => stream.fetch_reduce(Min, counter, value, &old),
                2 => stream.fetch_reduce(Max, counter, value, &old),
                3 => stream.fetch_reduce(BitAnd, counter, value, &old),
                4 => stream.fetch_reduce(BitOr, counter, value, &old),
                5 => stream.fetch_reduce(BitXor, counter, value, &old),
                6 => stream.exchange(counter, value, &old),
                7 => stream.compare_exchange(counter, !before, value, &old),
                _ => stream.compare_exchange(counter, before, value, &old),
            }?;
            counters[1] = after;
            let what = format!("the {name} of {}", stringify!($type));
            compare(&what, &stream.download(&old)?, &[before])?;
            let found = link.far.download(endpoint.local())?;
            compare(
                &what,
                &Vec::from_iter(found.iter().map(|it| it.get())),
                &counters,
            )?;
        }
    }};
}

pub(super) fn each(link: &Link) -> Result {
    update!(link, u32);
    update!(link, u64);
    Ok(())
}
