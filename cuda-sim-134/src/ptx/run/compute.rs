//! The inner loop: instructions that need only one thread's registers.

use crate::ptx::instruction::{BlockOp, Op, Register, Space};
use crate::ptx::math::{add_with_carry, multiply_with_carry};
use crate::ptx::program::Program;
use crate::ptx::types::Type;

/// Runs from `*next` until `*steps` are used up, or until an instruction needs the block.
///
/// That instruction is returned with its line, and `*next` is the one after it.
/// On its own, the loop keeps its state in the host's registers.
#[inline(never)]
pub(super) fn run<'p>(
    program: &'p Program,
    slots: &mut [u64],
    next: &mut u32,
    steps: &mut i64,
) -> Option<(&'p BlockOp, u32)> {
    let mut position = *next as usize;
    let mut left = *steps;
    let mut stop = None;
    while left > 0 {
        let instruction = &program.code[position];
        position += 1;
        left -= 1;
        if !instruction.guard.holds(slots) {
            continue;
        }
        let get = |register: Register| slots[register.index()];
        let (d, value) = match instruction.op {
            Op::Move { d, a } => (d, get(a)),
            Op::Add { d, a, b } => (d, get(a).wrapping_add(get(b))),
            Op::Subtract { d, a, b } => (d, get(a).wrapping_sub(get(b))),
            Op::MultiplyAdd { d, a, b, c } => (d, get(a).wrapping_mul(get(b)).wrapping_add(get(c))),
            Op::And { d, a, b } => (d, get(a) & get(b)),
            Op::Or { d, a, b } => (d, get(a) | get(b)),
            Op::Xor { d, a, b } => (d, get(a) ^ get(b)),
            Op::ShiftLeft { d, a, b } => (d, get(a).unbounded_shl(get(b) as u32)),
            Op::Select { d, a, b, c } => (d, get(if c.holds(slots) { a } else { b })),
            Op::Integer {
                op,
                ty,
                d,
                sources: [a, b, c, extra],
            } => (d, op.apply(ty, [get(a), get(b), get(c), get(extra)])),
            Op::Float {
                op,
                mode,
                d,
                sources: [a, b, c],
            } => (d, op.apply(mode, [get(a), get(b), get(c)])),
            Op::Compare {
                comparison,
                d,
                a,
                b,
            } => (d, comparison.holds(get(a), get(b)).into()),
            Op::Convert { conversion, d, a } => (d, conversion.apply(get(a))),
            Op::ConvertPair {
                conversion,
                d,
                a,
                b,
            } => {
                let half = |source| Type::B16.truncate(conversion.apply(get(source)));
                (d, half(a) << 16 | half(b))
            }
            Op::IsInSpace { space, d, a } => (d, (Space::of(get(a)) == space).into()),
            Op::Carry {
                subtract,
                ty,
                d,
                a,
                b,
                carry_in,
                carry_out,
            } => {
                let b = if subtract { !get(b) } else { get(b) };
                let (sum, carry) = add_with_carry(ty, [get(a), b, get(carry_in)]);
                slots[carry_out.index()] = carry;
                (d, sum)
            }
            Op::CompareAndCombine {
                comparison,
                logic,
                d,
                a,
                b,
                c,
            } => {
                let outcomes = logic.combine(comparison.outcomes(get(a), get(b)), c.holds(slots));
                slots[d[1].index()] = outcomes[1].into();
                (d[0], outcomes[0].into())
            }
            Op::Set {
                comparison,
                logic,
                truth,
                d,
                a,
                b,
                c,
            } => {
                let outcomes = logic.combine(comparison.outcomes(get(a), get(b)), c.holds(slots));
                (d, comparison.value(outcomes, truth))
            }
            Op::MultiplyCarry {
                high,
                ty,
                d,
                sources,
                carry_out,
            } => {
                let (sum, carry) = multiply_with_carry(ty, high, sources.map(get));
                slots[carry_out.index()] = carry;
                (d, sum)
            }
            Op::ConvertBytes {
                conversion,
                d,
                a,
                b,
            } => (d, conversion.apply(get(a), get(b))),
            Op::Pack { d, ref parts } => {
                let from_top = parts.registers().iter().rev();
                let append = |whole: u64, &part| {
                    whole.unbounded_shl(parts.ty.bits.into()) | parts.ty.truncate(get(part))
                };
                (d, from_top.fold(0, append))
            }
            Op::Unpack { ref parts, a } => {
                let whole = get(a);
                for (index, part) in parts.registers().iter().enumerate() {
                    slots[part.index()] = whole >> (index * usize::from(parts.ty.bits));
                }
                continue;
            }
            Op::Branch { target } => {
                position = program.targets[target as usize] as usize;
                continue;
            }
            Op::Nothing => continue,
            Op::Block(ref op) => {
                stop = Some((op, instruction.line));
                break;
            }
        };
        slots[d.index()] = value;
    }
    *next = position as u32;
    *steps = left;
    stop
}
