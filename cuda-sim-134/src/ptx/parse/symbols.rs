//! What each name in a kernel means. A register gets its slot, and a variable its address, when
//! it is first used, so a thread pays only for what the code touches.

use std::collections::HashMap;

use super::Parsed;
use super::labels::Labels;
use super::variable::Variable;
use crate::ptx::Target;
use crate::ptx::instruction::{Instruction, Program, Register, SHARED_START, Space, Special};
use crate::ptx::types::Type;

const MAX_SLOTS: u16 = 32_768;
const MAX_NESTING: usize = 64;
const MAX_LOCAL_BYTES: usize = 64 << 10;
const MAX_STATIC_SHARED: usize = 48 << 10;
/// The limit for a target with an `a` or `f` suffix.
const MAX_SPECIFIC_STATIC_SHARED: usize = 227 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum Symbol<'a> {
    Register(Type, Option<Register>),
    Unplaced(Space, Variable),
    Placed(Space, usize),
    DynamicShared(Variable),
    /// A variable in the state space of this name, which may be declared but not used.
    Unsupported(&'a str),
    BranchTable {
        first: u32,
        len: u32,
    },
}

/// A name, as an instruction sees it.
#[derive(Clone, Copy, Debug)]
pub(in crate::ptx) enum Meaning {
    Register(Type, Register),
    Special(Register),
    /// A variable, whose address in its space is in the slot.
    Variable(Space, Register),
    BranchTable {
        first: u32,
        len: u32,
    },
}

#[derive(Debug, Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Symbol<'a>>,
    /// Registers declared as `%r<8>`, by their prefix.
    families: HashMap<&'a str, (Type, usize)>,
}

#[derive(Debug)]
pub(in crate::ptx) struct Symbols<'a, 'm> {
    module: &'m HashMap<&'a str, Symbol<'a>>,
    /// The parameters, and the module's variables that the kernel has used.
    outermost: Scope<'a>,
    scopes: Vec<Scope<'a>>,
    labels: Labels<'a>,
    slots: u16,
    constants: HashMap<u64, Register>,
    specials: HashMap<Special, Register>,
    shared_bytes: usize,
    shared_limit: usize,
    dynamic_alignment: usize,
    local_bytes: usize,
}

impl<'a, 'm> Symbols<'a, 'm> {
    pub(super) fn new(module: &'m HashMap<&'a str, Symbol<'a>>, target: Target) -> Self {
        Self {
            module,
            outermost: Scope::default(),
            scopes: Vec::new(),
            labels: Labels::default(),
            slots: Register::RESERVED,
            constants: HashMap::from([(0, Register::ZERO), (u64::MAX, Register::ONES)]),
            specials: HashMap::new(),
            shared_bytes: 0,
            shared_limit: target
                .suffix
                .map_or(MAX_STATIC_SHARED, |_| MAX_SPECIFIC_STATIC_SHARED),
            dynamic_alignment: 16,
            local_bytes: 0,
        }
    }

    pub(super) fn depth(&self) -> usize {
        self.scopes.len()
    }

    pub(super) fn open_scope(&mut self) -> Parsed<()> {
        if self.depth() == MAX_NESTING {
            return Err(format!("scopes are nested more than {MAX_NESTING} deep"));
        }
        self.scopes.push(Scope::default());
        self.labels.open_scope();
        Ok(())
    }

    pub(super) fn close_scope(&mut self) -> Parsed<()> {
        self.scopes.pop();
        self.labels.close_scope()
    }

    pub(super) fn declare(&mut self, name: &'a str, symbol: Symbol<'a>) -> Parsed<()> {
        match self.scope(self.depth()).names.insert(name, symbol) {
            Some(_) => Err(format!("`{name}` is declared twice")),
            None => Ok(()),
        }
    }

    pub(super) fn declare_family(&mut self, prefix: &'a str, ty: Type, count: usize) -> Parsed<()> {
        match self
            .scope(self.depth())
            .families
            .insert(prefix, (ty, count))
        {
            Some(_) => Err(format!("`{prefix}` is declared twice")),
            None => Ok(()),
        }
    }

    pub(super) fn define_label(&mut self, label: &'a str, instruction: usize) -> Parsed<()> {
        self.labels.define(label, instruction)
    }

    /// The index in the program's targets that will hold the label's instruction.
    pub(in crate::ptx) fn use_label(&mut self, label: &'a str, line: u32) -> u32 {
        self.labels.refer(label, line)
    }

    pub(in crate::ptx) fn constant(&mut self, value: u64) -> Parsed<Register> {
        if let Some(&slot) = self.constants.get(&value) {
            return Ok(slot);
        }
        let slot = self.new_slot()?;
        self.constants.insert(value, slot);
        Ok(slot)
    }

    pub(in crate::ptx) fn special(&mut self, special: Special) -> Parsed<Register> {
        if let Some(&slot) = self.specials.get(&special) {
            return Ok(slot);
        }
        let slot = self.new_slot()?;
        self.specials.insert(special, slot);
        Ok(slot)
    }

    pub(in crate::ptx) fn resolve(
        &mut self,
        name: &'a str,
        component: Option<&str>,
    ) -> Parsed<Meaning> {
        if let Some(special) = special(name, component) {
            return self.special(special).map(Meaning::Special);
        }
        if let Some(component) = component {
            return Err(format!(
                "`{name}.{component}` is not a supported special register"
            ));
        }
        let (depth, symbol) = self.find(name).ok_or_else(|| {
            format!("`{name}` is neither declared nor a supported special register")
        })?;
        Ok(match symbol {
            Symbol::Register(ty, Some(slot)) => Meaning::Register(ty, slot),
            Symbol::Register(ty, None) => {
                let slot = self.new_slot()?;
                self.scope(depth)
                    .names
                    .insert(name, Symbol::Register(ty, Some(slot)));
                Meaning::Register(ty, slot)
            }
            Symbol::Placed(space, address) => {
                Meaning::Variable(space, self.constant(address as u64)?)
            }
            Symbol::Unplaced(Space::Shared, variable) | Symbol::DynamicShared(variable)
                if variable.alignment > SHARED_START =>
            {
                return Err(format!(
                    "`{name}` is aligned to more than {SHARED_START} bytes"
                ));
            }
            Symbol::Unplaced(space, variable) => {
                let address = self.place(space, variable)?;
                self.scope(depth)
                    .names
                    .insert(name, Symbol::Placed(space, address));
                Meaning::Variable(space, self.constant(address as u64)?)
            }
            Symbol::DynamicShared(variable) => {
                self.dynamic_alignment = self.dynamic_alignment.max(variable.alignment);
                Meaning::Variable(Space::Shared, self.special(Special::DynamicSharedStart)?)
            }
            Symbol::Unsupported(space) => {
                return Err(format!(
                    "`{name}` is a `.{space}` variable, which is not supported"
                ));
            }
            Symbol::BranchTable { first, len } => Meaning::BranchTable { first, len },
        })
    }

    pub(super) fn into_program(self, code: Vec<Instruction>) -> Program {
        Program {
            code,
            targets: self.labels.into_targets(),
            registers: self.slots.into(),
            constants: self
                .constants
                .into_iter()
                .map(|(value, slot)| (slot, value))
                .collect(),
            specials: self
                .specials
                .into_iter()
                .map(|(special, slot)| (slot, special))
                .collect(),
            static_shared: self.shared_bytes,
            dynamic_shared_offset: self.shared_bytes.next_multiple_of(self.dynamic_alignment),
            local_bytes: self.local_bytes,
        }
    }

    fn scope(&mut self, depth: usize) -> &mut Scope<'a> {
        match depth {
            0 => &mut self.outermost,
            _ => &mut self.scopes[depth - 1],
        }
    }

    /// The innermost declaration of `name`, and the depth of its scope.
    fn find(&mut self, name: &str) -> Option<(usize, Symbol<'a>)> {
        let prefix = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = name[prefix.len()..].parse::<usize>().ok();
        for depth in (0..=self.depth()).rev() {
            let scope = self.scope(depth);
            if let Some(&symbol) = scope.names.get(name) {
                return Some((depth, symbol));
            }
            if let Some(&(ty, count)) = scope.families.get(prefix)
                && number.is_some_and(|number| number < count)
            {
                return Some((depth, Symbol::Register(ty, None)));
            }
        }
        self.module.get(name).map(|&symbol| (0, symbol))
    }

    fn place(&mut self, space: Space, variable: Variable) -> Parsed<usize> {
        if space == Space::Local {
            return variable.place(&mut self.local_bytes, "local memory", MAX_LOCAL_BYTES);
        }
        let offset = variable.place(
            &mut self.shared_bytes,
            "static shared memory",
            self.shared_limit,
        )?;
        Ok(SHARED_START + offset)
    }

    fn new_slot(&mut self) -> Parsed<Register> {
        if self.slots == MAX_SLOTS {
            return Err(format!(
                "the kernel uses more than {MAX_SLOTS} registers and constants"
            ));
        }
        self.slots += 1;
        Ok(Register(self.slots - 1))
    }
}

fn special(name: &str, component: Option<&str>) -> Option<Special> {
    let lane_mask = |below, own, above| Special::LaneMask { below, own, above };
    let Some(component) = component else {
        return Some(match name {
            "%laneid" => Special::Lane,
            "%warpid" => Special::Warp,
            "%lanemask_eq" => lane_mask(false, true, false),
            "%lanemask_lt" => lane_mask(true, false, false),
            "%lanemask_le" => lane_mask(true, true, false),
            "%lanemask_gt" => lane_mask(false, false, true),
            "%lanemask_ge" => lane_mask(false, true, true),
            "%dynamic_smem_size" => Special::DynamicSharedSize,
            _ => return None,
        });
    };
    let axis = ["x", "y", "z"].iter().position(|&axis| axis == component)?;
    match name {
        "%tid" => Some(Special::Thread(axis)),
        "%ntid" => Some(Special::BlockSize(axis)),
        "%ctaid" => Some(Special::Block(axis)),
        "%nctaid" => Some(Special::GridSize(axis)),
        _ => None,
    }
}
