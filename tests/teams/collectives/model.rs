//! Seeded sequences of random collectives, against the same computed on the CPU.
//!
//! Every rank draws the same sequence, and so knows every rank's input. Operands lie at random offsets
//! in buffers whose other bytes must not change.

use cuda_134::sim::Machine;
use cuda_134::{DeviceSlice, Result, Stream, Team, Transport};
use cuda_134_collectives::{Collectives, CollectivesBuilder, Element, Max, Min, Product, Sum};
use fastrand::Rng;
use half::{bf16, f16};
use harness::ranks;

use super::{once, with};

/// A number as the CPU reduces it.
trait Number: Element {
    /// A NaN is left out, since its bits are not pinned.
    fn random(rng: &mut Rng) -> Self;
    /// By sum, product, minimum or maximum.
    fn reduce(op: usize, values: impl Iterator<Item = Self>) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn random(rng: &mut Rng) -> Self {
                rng.u64(..) as Self
            }
            fn reduce(op: usize, values: impl Iterator<Item = Self>) -> Self {
                values.reduce([Self::wrapping_add, Self::wrapping_mul, Self::min, Self::max][op]).unwrap()
            }
        }
    )*};
}
integers!(u8, i8, u16, i16, u32, i32, u64, i64);

macro_rules! floats {
    ($($type:ty as $wide:ty, $narrow:expr;)*) => {$(
        impl Number for $type {
            fn random(rng: &mut Rng) -> Self {
                $narrow((rng.f64() * 4.0 - 2.0) as $wide)
            }
            fn reduce(op: usize, values: impl Iterator<Item = Self>) -> Self {
                let ops: [fn($wide, $wide) -> $wide; 4] = [|a, b| a + b, |a, b| a * b, <$wide>::min, <$wide>::max];
                $narrow(values.map(<$wide>::from).reduce(ops[op]).unwrap())
            }
        }
    )*};
}
floats! {
    f16 as f32, f16::from_f32;
    bf16 as f32, bf16::from_f32;
    f32 as f32, f32::from;
    f64 as f64, f64::from;
}

struct Model<'a> {
    team: &'a Team,
    stream: &'a Stream,
    collectives: &'a Collectives,
    rng: Rng,
    /// The least and the most bytes that one rank has for another.
    least: usize,
    most: usize,
}

impl Model<'_> {
    fn len<T>(&mut self) -> usize {
        let most = [0, 40, self.most, self.most, self.most][self.rng.usize(..5)];
        self.rng.usize(self.least..=most.max(self.least)) / size_of::<T>()
    }

    fn inputs<T: Number>(&mut self, len: usize) -> Vec<Vec<T>> {
        let mut input = |_| (0..len).map(|_| T::random(&mut self.rng)).collect();
        (0..self.team.size()).map(&mut input).collect()
    }

    /// Runs `call` on this rank's `input` and on an output, which must then start with `expected`. In
    /// place, the shorter of the two lies at `nested` in the longer.
    fn check<T: Number>(
        &mut self,
        input: &[T],
        (expected, room): (&[T], usize),
        nested: Option<usize>,
        call: impl FnOnce(DeviceSlice<T>, DeviceSlice<T>) -> Result<()>,
    ) -> Result<()> {
        // Alignment and the cap are each rank's own affair.
        let mut own = Rng::with_seed(self.rng.u64(..) ^ self.team.rank() as u64);
        self.stream
            .set_max_multiprocessors([1, 2, 32][own.usize(..3)])?;
        let mut skew = || own.usize(..2) * own.usize(..16);
        let start = 16 + skew();
        let (from, to) = match nested {
            Some(offset) if input.len() < room => (start + offset, start),
            Some(offset) => (start, start + offset),
            None => (start, (start + input.len()).next_multiple_of(16) + skew()),
        };
        let len = (from + input.len()).max(to + room) + 16;
        let mut memory: Vec<T> = (0..len).map(|_| T::random(&mut own)).collect();
        memory[from..][..input.len()].copy_from_slice(input);

        let buffer = self.stream.upload(&memory)?;
        call(
            buffer.slice(from..from + input.len())?,
            buffer.slice(to..to + room)?,
        )?;
        memory[to..][..expected.len()].copy_from_slice(expected);
        let found = self.stream.download(&buffer)?;
        let wrong =
            (0..len).find(|&i| bytemuck::bytes_of(&found[i]) != bytemuck::bytes_of(&memory[i]));
        let shape = (std::any::type_name::<T>(), from, input.len(), to, room);
        assert_eq!(wrong, None, "rank {}: {shape:?}", self.team.rank());
        Ok(())
    }

    fn reduction<T: Number>(&mut self, op: usize, scatters: bool) -> Result<()> {
        let (stream, collectives, part) = (self.stream, self.collectives, self.len::<T>());
        let (len, first) = match scatters {
            true => (part * self.team.size(), part * self.team.rank()),
            false => (part, 0),
        };
        let inputs = self.inputs::<T>(len);
        let total = |i: usize| T::reduce(op, inputs.iter().map(|input| input[i]));
        let expected: Vec<T> = (first..first + part).map(total).collect();
        let nested = self.rng.bool().then_some(first);
        macro_rules! call {
            ($method:ident, $from:expr, $to:expr) => {
                match op {
                    0 => collectives.$method(stream, Sum, $from, $to),
                    1 => collectives.$method(stream, Product, $from, $to),
                    2 => collectives.$method(stream, Min, $from, $to),
                    _ => collectives.$method(stream, Max, $from, $to),
                }
            };
        }
        self.check(
            &inputs[self.team.rank()],
            (&expected, part),
            nested,
            |from, to| match scatters {
                true => call!(reduce_scatter, from, to),
                false => call!(all_reduce, from, to),
            },
        )
    }

    fn all_gather<T: Number>(&mut self) -> Result<()> {
        let (stream, collectives, len) = (self.stream, self.collectives, self.len::<T>());
        let inputs = self.inputs::<T>(len);
        let (expected, nested) = (
            inputs.concat(),
            self.rng.bool().then_some(len * self.team.rank()),
        );
        self.check(
            &inputs[self.team.rank()],
            (&expected, expected.len()),
            nested,
            |from, to| collectives.all_gather(stream, from, to),
        )
    }

    fn broadcast<T: Number>(&mut self) -> Result<()> {
        let (stream, collectives, len) = (self.stream, self.collectives, self.len::<T>());
        let (inputs, root) = (self.inputs::<T>(len), self.rng.usize(..self.team.size()));
        self.check(
            &inputs[self.team.rank()],
            (&inputs[root], len),
            Some(0),
            |data, _| collectives.broadcast(stream, root, data),
        )
    }

    fn all_to_all<T: Number>(&mut self) -> Result<()> {
        let (stream, collectives, len) = (self.stream, self.collectives, self.len::<T>());
        let (rank, ranks, inputs) = (self.team.rank(), self.team.size(), self.inputs::<T>(len));
        // Each sender's counts are the gaps between random cuts of its input.
        let mut cuts = |_| {
            let mut cuts: Vec<_> = (0..ranks)
                .map(|_| self.rng.usize(..=len))
                .chain([0])
                .collect();
            cuts.sort();
            cuts
        };
        let cuts: Vec<_> = (0..ranks).map(&mut cuts).collect();
        let part = |from: usize, to: usize| &inputs[from][cuts[from][to]..cuts[from][to + 1]];
        let expected: Vec<T> = (0..ranks)
            .flat_map(|from| part(from, rank))
            .copied()
            .collect();
        let sent = stream.upload(&Vec::from_iter(
            (0..ranks).map(|to| part(rank, to).len() as u32),
        ))?;
        let received = stream.upload(&vec![u32::MAX; ranks])?;
        let room = expected.len() + self.rng.usize(..3);
        self.check(&inputs[rank], (&expected, room), None, |from, to| {
            collectives.all_to_all(stream, from, &sent, to, &received)
        })?;
        let counts = (0..ranks).map(|from| part(from, rank).len() as u32);
        assert_eq!(stream.download(&received)?, Vec::from_iter(counts));
        Ok(())
    }

    fn step<T: Number>(&mut self, collective: usize, op: usize) -> Result<()> {
        match collective {
            0 | 1 => self.reduction::<T>(op, collective == 1),
            2 => self.all_gather::<T>(),
            3 => self.broadcast::<T>(),
            _ => self.all_to_all::<T>(),
        }
    }

    fn step_of_type(&mut self, element: usize, collective: usize, op: usize) -> Result<()> {
        let steps = [
            Self::step::<u8>,
            Self::step::<i8>,
            Self::step::<u16>,
            Self::step::<i16>,
            Self::step::<u32>,
            Self::step::<i32>,
            Self::step::<u64>,
            Self::step::<i64>,
            Self::step::<f16>,
            Self::step::<bf16>,
            Self::step::<f32>,
            Self::step::<f64>,
        ];
        steps[element](self, collective, op)
    }
}

type Settings = fn(CollectivesBuilder) -> CollectivesBuilder;

const ONE_HOP: Settings = |builder| builder.one_hop_up_to(32 << 10);
const BULK: Settings = |builder| builder.one_hop_up_to(0).multicast(false);
const MIXED: Settings = |builder| builder.one_hop_up_to(3000);
const MAPPED: Settings = |builder| builder.one_hop_up_to(3000).transport(Transport::Mapped);

/// The window is small, so that the longer operands take several rounds.
fn run(
    rank: ranks::Rank,
    settings: Settings,
    most: usize,
    steps: impl Fn(&mut Model) -> Result<()>,
) -> Result<()> {
    with(rank, 20 << 10, settings, |team, stream, collectives| {
        let rng = Rng::with_seed((team.size() + most) as u64);
        steps(&mut Model {
            team,
            stream,
            collectives,
            rng,
            least: 0,
            most,
        })
    })
}

/// Each collective `times` times, with random types and operations.
fn each_collective(model: &mut Model, times: usize) -> Result<()> {
    (0..5 * times).try_for_each(|step| {
        let (element, op) = (model.rng.usize(..12), model.rng.usize(..4));
        model.step_of_type(element, step % 5, op)
    })
}

#[portable]
fn every_type_and_operation_gives_the_bits_of_a_reduction_in_rank_order() {
    for settings in [ONE_HOP, BULK] {
        once(Machine::gb200(), &[0, 0, 0], |rank| {
            run(rank, settings, 100, |model| {
                model.least = 24;
                (0..48).try_for_each(|case| model.step_of_type(case / 4, 0, case % 4))
            })
        });
    }
}

#[portable]
fn random_collectives_match_the_cpu_by_each_algorithm() {
    for settings in [ONE_HOP, BULK, MIXED] {
        once(Machine::gb200(), &[0, 1, 1], |rank| {
            run(rank, settings, 28 << 10, |model| each_collective(model, 2))
        });
    }
}

#[test]
fn random_collectives_match_the_cpu_on_each_size_of_team_and_transport() {
    let teams = [
        (Machine::gb200(), 1, MIXED),
        (Machine::gh200(), 1, MIXED),
        (Machine::gb200().counted_ops(false), 2, MIXED),
        (Machine::gh200(), 3, MIXED),
        (Machine::gb200(), 4, MAPPED),
        (Machine::rubin(), 4, MIXED),
        (Machine::gb200(), 8, MIXED),
        (Machine::h100(), 8, MIXED),
    ];
    for (machine, size, settings) in teams {
        ranks::clean(machine.gpus(size), &vec![0; size], |rank| {
            run(rank, settings, 9000, |model| each_collective(model, 3))
        });
    }
}

#[test]
fn ranks_may_differ_in_their_transports() {
    ranks::clean(Machine::gb200(), &[0, 0, 1], |rank| {
        let settings = [MIXED, MAPPED, MIXED][rank.index];
        run(rank, settings, 9000, |model| each_collective(model, 2))
    });
}

#[test]
fn a_rack_of_72_runs_each_collective() {
    ranks::clean(Machine::gb200().gpus(72), &[0; 72], |rank| {
        run(
            rank,
            |builder| builder.one_hop_up_to(48),
            64,
            |model| each_collective(model, 1),
        )
    });
}

#[portable(Multicast)]
fn sums_in_the_switch_are_exact_where_the_order_cannot_matter() {
    fn sum<T: Number + From<u8> + PartialEq>(
        team: &Team,
        stream: &Stream,
        collectives: &Collectives,
    ) -> Result<()> {
        let value = |rank: usize, i: usize| ((i * 7 + rank * 3) % 11) as u8;
        for len in [1, 37, 9001] {
            let own = (0..=len).map(|i| T::from(value(team.rank(), i)));
            let data = stream.upload(&Vec::from_iter(own))?;
            collectives.all_reduce(stream, Sum, data.slice(1..)?, data.slice(1..)?)?;
            let total = |i| T::from((0..team.size()).map(|rank| value(rank, i)).sum());
            let expected = [value(team.rank(), 0).into()]
                .into_iter()
                .chain((1..=len).map(total));
            assert!(
                stream.download(&data)?.into_iter().eq(expected),
                "{len} elements"
            );
        }
        Ok(())
    }
    once(Machine::gb200(), &[0, 0, 1], |rank| {
        let settings: Settings = |builder| builder.one_hop_up_to(0).sums_in_switch(true);
        run(rank, settings, 5000, |model| {
            let Model {
                team,
                stream,
                collectives,
                ..
            } = *model;
            assert!(collectives.has_multicast());
            sum::<f32>(team, stream, collectives)?;
            sum::<f16>(team, stream, collectives)?;
            // Other reductions and copies share the slots.
            (0..5).try_for_each(|collective| model.step::<u32>(collective, 0))?;
            sum::<bf16>(team, stream, collectives)
        })
    });
}
