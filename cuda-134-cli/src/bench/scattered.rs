//! Indexed and strided puts, beside a pack kernel with a plain put and the driver's 2-D copy.
//!
//! All four do the same work: they move evenly spaced rows into one range of the peer.

use cuda_134::layout::{Pages, Rows};
use cuda_134::{DeviceBuffer, Endpoint, Kernel, LaunchConfig, Peer, Stream, Transport};

use super::case::{Cell, Work};
use super::layout::bytes;
use super::table::{Comparison, Report, Row};
use super::{Bench, PTX, timing};
use crate::Result;
use crate::check::data::{compare, values};
use crate::check::{require, require_hopper};

const WORD: usize = size_of::<u64>();

/// In bytes: a cell of a grid's face, a short row, and two sizes of a cache's pages.
const WIDTHS: [usize; 4] = [8, 256, 4 << 10, 16 << 10];

/// Narrow rows are this many bytes apart, as the cells of one face of a 256 x 256 x 256 grid are.
const LEAST_PITCH: usize = 256 * WORD;
const MOST_ROWS: usize = 256 * 256;
const MOST_BYTES: usize = 64 << 20;

/// A run that is not timed has only these.
const CHECKED_ROWS: usize = 4;

/// The words after the destination, which must stay zero.
const GUARD: usize = 32;

const PACK_THREADS: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Driver,
    Pack,
    Indexed,
    Strided,
}

impl Way {
    const ALL: [Self; 4] = [Self::Driver, Self::Pack, Self::Indexed, Self::Strided];

    fn name(self) -> &'static str {
        match self {
            Self::Driver => "driver's 2-D copy",
            Self::Pack => "pack and put",
            Self::Indexed => "indexed",
            Self::Strided => "strided",
        }
    }
}

/// The source's rows, in words. `count` is a power of two, and `pitch` a multiple of `width`.
#[derive(Clone, Copy)]
struct Shape {
    count: usize,
    width: usize,
    pitch: usize,
}

impl Shape {
    fn new(width: usize, timed: bool) -> Self {
        Self {
            count: match timed {
                true => MOST_ROWS.min(MOST_BYTES / width),
                false => CHECKED_ROWS,
            },
            width: width / WORD,
            pitch: LEAST_PITCH.max(2 * width) / WORD,
        }
    }

    fn len(self) -> usize {
        self.count * self.width
    }
}

impl Bench<'_> {
    pub(super) fn scattered(&self, report: &mut Report<'_>) -> Result {
        let shapes = WIDTHS.map(|width| Shape::new(width, self.options.timed));
        // The driver's copy needs a mapping, and its figures stand beside those of both transports.
        let mut baseline = None;
        for transport in [Transport::Mapped, Transport::Fabric] {
            let ways = &Way::ALL[usize::from(baseline.is_some())..];
            let mut columns = Vec::from_iter(ways.iter().map(|way| (way.name(), Vec::new())));
            for shape in shapes {
                let cells = self.scattered_row(transport, shape, ways)?;
                for ((_, column), cell) in columns.iter_mut().zip(cells) {
                    column.push(cell);
                }
            }
            let rows = shapes.map(|shape| Row::pieces(shape.count, shape.width * WORD));
            report.comparison(&Comparison {
                title: format!("scattered rows put into one range, {transport}, by their width"),
                rows: rows.into(),
                baseline: baseline.replace(columns[0].clone()),
                columns,
            })?;
        }
        Ok(())
    }

    fn scattered_row(&self, transport: Transport, shape: Shape, ways: &[Way]) -> Result<Vec<Cell>> {
        let name = |what: &str| {
            let width = bytes(shape.width * WORD);
            format!("rows of {width}, {transport}, {what}")
        };
        let mut gather = match Gather::new(self, transport, shape) {
            Ok(gather) => gather,
            Err(error) => return Ok(vec![Cell::of(name("set-up"), Err(error))?; ways.len()]),
        };
        let iterations = timing::iterations(shape.len() * WORD);
        let cell = |&way: &Way| {
            let outcome = (gather.choose(way)).and_then(|()| self.cell(&mut gather, iterations));
            Cell::of(name(way.name()), outcome)
        };
        ways.iter().map(cell).collect()
    }
}

/// Rows of one shape, with all that each way of moving them needs.
struct Gather {
    way: Way,
    shape: Shape,
    near: Stream,
    far: Stream,
    /// It is an endpoint only so that the far GPU can map it for the copy engines.
    source: Endpoint<u64>,
    inbox: Endpoint<u64>,
    peer: Peer<u64>,
    /// The pages of the source and of the inbox, in a scattered order.
    lists: [DeviceBuffer<u32>; 2],
    pack: Kernel,
    packed: DeviceBuffer<u64>,
    expected: Vec<u64>,
}

impl Gather {
    fn new(bench: &Bench<'_>, transport: Transport, shape: Shape) -> Result<Self> {
        let Shape {
            count,
            width,
            pitch,
        } = shape;
        bench.ends().into_iter().try_for_each(require_hopper)?;
        let has_room = count * pitch * WORD <= bench.room;
        require(has_room, "there is too little free memory for these rows")?;
        let array = |device, len, transport| {
            let builder = Endpoint::builder(device, len).transport(transport);
            builder.shareable(false).build()
        };
        let inbox = array(&bench.far, shape.len() + GUARD, transport)?;
        let peer = inbox.connect_with(&bench.near, transport)?;
        let source = array(&bench.near, count * pitch, Transport::Mapped)?;

        let (near, words) = (bench.near.stream()?, values::<u64>(0, count * pitch));
        near.upload_into(&words, source.local())?;
        let rows = words.chunks(pitch).flat_map(|row| &row[..width]);
        // An odd factor permutes the numbers below a power of two.
        let order = (0..count).map(|position| (position * 40_503 % count) as u32);
        let list =
            |step: usize| near.upload(&Vec::from_iter(order.clone().map(|row| row * step as u32)));
        let [_, mapped] = PTX;
        Ok(Self {
            way: Way::Strided,
            shape,
            lists: [list(pitch / width)?, list(1)?],
            pack: bench.near.load_ptx(mapped)?.kernel("pack")?,
            packed: bench.near.alloc(shape.len())?,
            expected: rows.copied().chain([0; GUARD]).collect(),
            far: bench.far.stream()?,
            near,
            source,
            inbox,
            peer,
        })
    }

    fn choose(&mut self, way: Way) -> Result {
        if way == Way::Driver {
            // The driver may use either GPU's engines, and without a mapping it goes by the host.
            (self.source).connect_with(self.far.device(), Transport::Mapped)?;
        }
        self.way = way;
        self.clear()
    }

    fn pack(&self) -> Result {
        let (shape, source) = (self.shape, self.source.local());
        let config = LaunchConfig::for_items(shape.len().div_ceil(2), PACK_THREADS);
        let [count, width, pitch] = [shape.count, shape.width, shape.pitch].map(|it| it as u32);
        let arguments = (&self.packed, source, count, width, pitch);
        // SAFETY: these are the kernel's types, and both arrays are whole allocations for this shape.
        Ok(unsafe { self.near.launch(&self.pack, config, arguments) }?)
    }
}

impl Work for Gather {
    fn stream(&self) -> &Stream {
        &self.near
    }

    fn issue(&mut self) -> Result {
        let (shape, stream, [from, to]) = (self.shape, &self.near, &self.lists);
        let (source, target) = (self.source.local(), self.peer.slice(..shape.len())?);
        let rows = Rows::new(shape.count, shape.width, shape.pitch);
        Ok(match self.way {
            Way::Driver => stream.copy_strided_to_peer(source, rows, target, rows.packed()),
            Way::Pack => {
                self.pack()?;
                stream.put(&self.packed, target)
            }
            Way::Indexed => {
                stream.put_indexed(source, from, target, to, Pages::new(shape.width), None)
            }
            Way::Strided => stream.put_strided(source, rows, target, rows.packed(), None),
        }?)
    }

    fn clear(&mut self) -> Result {
        self.near.synchronize()?;
        self.far.fill(self.inbox.local(), 0)?;
        Ok(self.far.synchronize()?)
    }

    fn check(&self) -> Result {
        self.near.synchronize()?;
        compare(
            "the put",
            &self.far.download(self.inbox.local())?,
            &self.expected,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timed_shapes_are_a_grids_face_and_64_mib_of_pages() {
        let shapes = WIDTHS.map(|width| Shape::new(width, true));
        assert_eq!(
            shapes.map(|it| it.len() * WORD),
            [512 << 10, 16 << 20, 64 << 20, 64 << 20]
        );
        for Shape {
            count,
            width,
            pitch,
        } in shapes
        {
            assert!(
                count.is_power_of_two() && pitch.is_multiple_of(width) && count * pitch < 1 << 31
            );
        }
    }
}
