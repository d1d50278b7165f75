//! What a check finds, and where in the file it is.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use super::schema::Release;
use crate::driver::Version;

/// The most characters of a name or a value that a finding repeats.
const MOST_QUOTED: usize = 100;

/// A fault of a configuration, or a warning. It prints as one line, with control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    is_fault: bool,
    line: Option<usize>,
    key: Option<String>,
    value: Option<String>,
    needs: Option<Version>,
    message: String,
}

impl Finding {
    /// Whether it breaks a rule. Otherwise it is a warning: the file may not do what was meant, or
    /// NVIDIA's manual does not say that the daemon takes it.
    pub fn is_fault(&self) -> bool {
        self.is_fault
    }

    /// The line, counted from 1, unless it is about the whole file.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The key's whole path, as `servers.a.devices[0].uuid`.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The value as it is written, quotes included, or the line that is not TOML. A long one is cut short.
    pub fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }

    /// The CUDA version of the first driver that takes the key or the file, if that is what this is about.
    pub fn needs(&self) -> Option<Version> {
        self.needs
    }

    pub(super) fn fault(message: impl Into<String>) -> Self {
        Self {
            is_fault: true,
            ..Self::warning(message)
        }
    }

    pub(super) fn warning(message: impl Into<String>) -> Self {
        Self {
            is_fault: false,
            line: None,
            key: None,
            value: None,
            needs: None,
            message: message.into(),
        }
    }

    /// The warning that something needs a `release`.
    pub(super) fn needing(what: &str, release: Release) -> Self {
        let Release { branch, cuda } = release;
        Self {
            needs: Some(cuda),
            ..Self::warning(format!(
                "{what} needs driver R{branch} (CUDA {cuda}) or later"
            ))
        }
    }

    pub(super) fn without_line(self) -> Self {
        Self { line: None, ..self }
    }

    pub(super) fn on_line(mut self, line: usize, value: Option<&str>) -> Self {
        (self.line, self.value) = (Some(line), value.map(clip));
        self
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        let text = match (&self.key, &self.value) {
            (Some(key), Some(value)) => format!("{key} = {value}: {}", self.message),
            (Some(one), None) | (None, Some(one)) => format!("{one}: {}", self.message),
            (None, None) => self.message.clone(),
        };
        // What cannot be seen is escaped. Quotes and backslashes stay as the user wrote them.
        let plain = ['"', '\'', '\\'];
        for piece in text.split_inclusive(plain) {
            let head = piece.strip_suffix(plain).unwrap_or(piece);
            write!(f, "{}{}", head.escape_debug(), &piece[head.len()..])?;
        }
        Ok(())
    }
}

/// The findings so far, and the line and the value of each key.
#[derive(Default)]
pub(super) struct Report {
    findings: Vec<Finding>,
    places: HashMap<String, (usize, Option<String>)>,
}

impl Report {
    pub(super) fn locate(&mut self, key: &str, line: usize, value: Option<&str>) {
        self.places.insert(key.to_owned(), (line, value.map(clip)));
    }

    /// Whether the file has the key, with a valid value or not.
    pub(super) fn has(&self, key: &str) -> bool {
        self.places.contains_key(key)
    }

    pub(super) fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub(super) fn add_at(&mut self, key: &str, finding: Finding) {
        let (line, value) = self.places.get(key).cloned().unzip();
        self.add(Finding {
            key: Some(key.to_owned()),
            line,
            value: value.flatten(),
            ..finding
        });
    }

    pub(super) fn fault(&mut self, key: &str, message: impl Into<String>) {
        self.add_at(key, Finding::fault(message));
    }

    pub(super) fn warn(&mut self, key: &str, message: impl Into<String>) {
        self.add_at(key, Finding::warning(message));
    }

    /// Makes a fault of all that needs a later driver than this one.
    pub(super) fn hold_against(&mut self, driver: Version) {
        for finding in &mut self.findings {
            if finding.needs.is_some_and(|needs| needs > driver) {
                finding.is_fault = true;
                finding.message += &format!(", and this node's is for CUDA {driver}");
            }
        }
    }

    pub(super) fn finish(mut self) -> Vec<Finding> {
        self.findings.sort_by_key(|finding| finding.line);
        self.findings
    }
}

/// The path of `name` in the table at `parent`, with quotes where TOML needs them.
pub(super) fn child(parent: &str, name: &str) -> String {
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    let dot = if parent.is_empty() { "" } else { "." };
    match !name.is_empty() && name.bytes().all(is_bare) {
        true => format!("{parent}{dot}{}", clip(name)),
        false => format!("{parent}{dot}\"{}\"", clip(name)),
    }
}

pub(super) fn clip(text: &str) -> String {
    match text.char_indices().nth(MOST_QUOTED) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Finds the line of a byte in a text.
pub(super) struct Lines(Vec<usize>);

impl Lines {
    pub(super) fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(end, _)| end).collect())
    }

    /// Counted from 1.
    pub(super) fn number(&self, offset: usize) -> usize {
        self.0.partition_point(|&end| end < offset) + 1
    }
}
