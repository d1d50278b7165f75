//! Checks of indexed and strided transfers, with the elements around them left alone.

use cuda_134::layout::{Pages, Rows};
use cuda_134::{Peer, Signal, Sum};

use super::data::{compare, values};
use super::link::{Link, large};
use crate::Result;

/// The first signal, if the link has the atomics for one. A batch checks that, and launches nothing.
fn signal(peer: &Peer<u32>) -> Result<Option<Signal<'_>>> {
    let signal = peer.signal(0)?;
    Ok(peer.device().batch().signal(signal).ok().map(|()| signal))
}

/// Pages that are whole 16-byte blocks and pages that are not, in two layers.
pub(super) fn indexed(link: &Link) -> Result {
    const FROM: [u32; 3] = [3, 0, 2];
    const TO: [u32; 3] = [1, 4, 0];
    let (from, to) = (link.near.upload(&FROM)?, link.near.upload(&TO)?);
    for page in [large(link.near.device()) / 32, 13] {
        let [here, there] = [4 * page, 5 * page];
        let (endpoint, peer) = link.endpoint::<u32>(2 * there)?;
        let (data, signal) = (values::<u32>(page, 2 * here), signal(&peer)?);
        let (source, back) = (
            link.near.upload(&data)?,
            link.near.device().alloc(2 * here)?,
        );
        let (mut far, mut near) = (vec![0; 2 * there], vec![0; 2 * here]);
        for (layer, position) in (0..2).flat_map(|layer| (0..3).map(move |at| (layer, at))) {
            let from = layer * here + FROM[position] as usize * page;
            let to = layer * there + TO[position] as usize * page;
            far[to..][..page].copy_from_slice(&data[from..][..page]);
            near[from..][..page].copy_from_slice(&data[from..][..page]);
        }

        let what = |verb| format!("a {verb} of pages of {page} words");
        let pages = |source, destination| Pages::new(page).layers(2, source, destination);
        (link.near).put_indexed(&source, &from, &peer, &to, pages(here, there), signal)?;
        link.expect(&what("put"), &endpoint, &far)?;
        (link.near).get_indexed(&peer, &to, &back, &from, pages(there, here), signal)?;
        compare(&what("get"), &link.near.download(&back)?, &near)?;
        link.expect_signals(&endpoint, signal.map_or(0, |_| 2))?;
    }
    Ok(())
}

/// Wide rows, narrow ones and ragged ones, in two planes with other pitches on each side.
pub(super) fn strided(link: &Link) -> Result {
    let wide = large(link.near.device()) / 32;
    for (count, width, pitches) in [
        (3, wide, [wide + 4, wide + 8]),
        (9, 2, [6, 4]),
        (3, 37, [41, 38]),
    ] {
        let planes = pitches.map(|pitch| (count + 1) * pitch);
        let [here, there] =
            [0, 1].map(|side| Rows::new(count, width, pitches[side]).planes(2, planes[side]));
        let (endpoint, peer) = link.endpoint::<u32>(2 * planes[1])?;
        let (data, signal) = (values::<u32>(width, 2 * planes[0]), signal(&peer)?);
        let (source, back) = (
            link.near.upload(&data)?,
            link.near.device().alloc(data.len())?,
        );
        let (mut far, mut near) = (vec![0; endpoint.len()], vec![0; data.len()]);
        for (plane, row) in (0..2).flat_map(|plane| (0..count).map(move |row| (plane, row))) {
            let [from, to] = [0, 1].map(|side| plane * planes[side] + row * pitches[side]);
            far[to..][..width].copy_from_slice(&data[from..][..width]);
            near[from..][..width].copy_from_slice(&data[from..][..width]);
        }

        let what = |verb| format!("a {verb} of rows of {width} words");
        link.near.put_strided(&source, here, &peer, there, signal)?;
        link.expect(&what("put"), &endpoint, &far)?;
        link.near.get_strided(&peer, there, &back, here, signal)?;
        compare(&what("get"), &link.near.download(&back)?, &near)?;
        // A reduction needs the same atomics as a signal.
        if signal.is_some() {
            (link.near).reduce_strided(Sum, &source, here, &peer, there, signal)?;
            let sums = Vec::from_iter(far.iter().map(|word| word.wrapping_mul(2)));
            link.expect(&what("reduction"), &endpoint, &sums)?;
            link.expect_signals(&endpoint, 3)?;
        }
    }
    Ok(())
}
