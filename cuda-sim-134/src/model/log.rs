//! What a machine remembers of the rules that were broken on it.

use std::fmt;

/// A loop that breaks a rule on every turn must not fill the memory.
const MOST_VIOLATIONS: usize = 1000;

/// A broken rule. It displays as one line, with the rule's name and the numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    rule: &'static str,
    detail: String,
}

impl Violation {
    pub(crate) fn new(rule: &'static str, detail: &str) -> Self {
        let detail = detail.replace(['\r', '\n'], " ");
        Self { rule, detail }
    }

    /// The rule's stable name, such as `fabric-unbound-range`.
    pub fn rule(&self) -> &str {
        self.rule
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule, self.detail)
    }
}

#[derive(Default)]
pub(crate) struct Log {
    violations: Vec<Violation>,
    pub(crate) last_refusal: Option<Violation>,
    /// Objects that their owner never destroyed, and that went with their process or context.
    pub(crate) abandoned: Vec<String>,
}

impl Log {
    pub(crate) fn record(&mut self, violation: Violation) {
        if self.violations.len() < MOST_VIOLATIONS {
            self.violations.push(violation);
        }
    }

    pub(crate) fn violations(&self) -> &[Violation] {
        &self.violations
    }
}
