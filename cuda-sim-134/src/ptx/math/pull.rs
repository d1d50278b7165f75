//! The reduction of a multicast endpoint's replicas.

use half::{bf16, f16};

use super::{ReduceOp, Reduction};
use crate::ptx::types::{Format, Kind, Type};

const SUM_F32: Reduction = Reduction {
    op: ReduceOp::Add,
    ty: Type::new(Kind::Float(Format::F32), 32),
    flush: false,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) struct Pull {
    pub(in crate::ptx) reduction: Reduction,
    /// `.acc::f32`: 16-bit floats are summed as `f32`, and rounded once.
    pub(in crate::ptx) widens: bool,
}

impl Pull {
    /// Takes one more replica into `total`, which starts empty.
    pub(in crate::ptx) fn accumulate(self, total: &mut Vec<u8>, replica: &[u8]) {
        let widened: Vec<u8>;
        let (reduction, source) = if self.widens {
            let halves = replica.as_chunks().0.iter();
            widened = halves.flat_map(|half| self.widen(*half)).collect();
            (SUM_F32, widened.as_slice())
        } else {
            (self.reduction, replica)
        };
        if total.is_empty() {
            total.extend_from_slice(source);
        } else {
            reduction.apply(total, source);
        }
    }

    pub(in crate::ptx) fn finish(self, total: &[u8], out: &mut [u8]) {
        if !self.widens {
            return out.copy_from_slice(total);
        }
        for (half, sum) in out.as_chunks_mut().0.iter_mut().zip(total.as_chunks().0) {
            let sum = f32::from_le_bytes(*sum);
            *half = match self.reduction.ty.format() {
                Some(Format::F16) => f16::from_f32(sum).to_le_bytes(),
                _ => bf16::from_f32(sum).to_le_bytes(),
            };
        }
    }

    fn widen(self, half: [u8; 2]) -> [u8; 4] {
        match self.reduction.ty.format() {
            Some(Format::F16) => f16::from_le_bytes(half).to_f32().to_le_bytes(),
            _ => bf16::from_le_bytes(half).to_f32().to_le_bytes(),
        }
    }
}
