//! Labels, which a branch may use before they are defined, in their own scope or an inner one.

use std::collections::HashMap;

use super::Parsed;

#[derive(Debug)]
pub(super) struct Labels<'a> {
    scopes: Vec<Scope<'a>>,
    /// The instruction that each use leads to, once that is known.
    targets: Vec<u32>,
}

#[derive(Debug, Default)]
struct Scope<'a> {
    defined: HashMap<&'a str, u32>,
    unresolved: Vec<Use<'a>>,
}

#[derive(Debug)]
struct Use<'a> {
    label: &'a str,
    target: usize,
    line: u32,
}

impl<'a> Labels<'a> {
    /// Goes on from the targets of the module's earlier routines.
    pub(super) fn after(targets: Vec<u32>) -> Self {
        Self {
            scopes: Vec::new(),
            targets,
        }
    }

    pub(super) fn open_scope(&mut self) {
        self.scopes.push(Scope::default());
    }

    /// Resolves the uses of this scope's labels, and leaves the others to the scope around it.
    pub(super) fn close_scope(&mut self) -> Parsed<()> {
        let scope = self.scopes.pop().unwrap_or_default();
        for used in scope.unresolved {
            match (scope.defined.get(used.label), self.scopes.last_mut()) {
                (Some(&instruction), _) => self.targets[used.target] = instruction,
                (None, Some(outer)) => outer.unresolved.push(used),
                (None, None) => {
                    return Err(format!(
                        "the label `{}`, used on line {}, is not defined",
                        used.label, used.line
                    ));
                }
            }
        }
        Ok(())
    }

    pub(super) fn define(&mut self, label: &'a str, instruction: usize) -> Parsed<()> {
        let earlier = self
            .scopes
            .last_mut()
            .and_then(|scope| scope.defined.insert(label, instruction as u32));
        match earlier {
            Some(_) => Err(format!("the label `{label}` is defined twice")),
            None => Ok(()),
        }
    }

    /// Notes a use, and gives its index in the targets. Successive uses get successive indices.
    pub(super) fn refer(&mut self, label: &'a str, line: u32) -> u32 {
        let target = self.targets.len();
        self.targets.push(0);
        if let Some(scope) = self.scopes.last_mut() {
            scope.unresolved.push(Use {
                label,
                target,
                line,
            });
        }
        target as u32
    }

    pub(super) fn into_targets(self) -> Vec<u32> {
        self.targets
    }
}
