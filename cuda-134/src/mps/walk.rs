//! Reads a file against the schema, and goes on after each fault.

use std::collections::BTreeSet;

use toml::de::{DeTable, DeValue};
use toml::{Spanned, Table, Value};

use super::config::Config;
use super::finding::{Finding, Lines, Report, child};
use super::schema::{FILE, Key, Shape, integer};
use super::table::Part;
use crate::device::{MPS_NAME, is_mps_name};

/// The valid part of `text`. An array keeps its length, so that a path means the same in both.
pub(super) fn read(text: &str, report: &mut Report) -> Config {
    let (_, mut errors) = DeTable::parse_recoverable(text);
    let mended = without_broken_keys(text, &errors);
    let (root, more) = DeTable::parse_recoverable(&mended);
    errors.extend(more);
    let mut walk = Walk {
        text,
        lines: Lines::of(text),
        garbled: BTreeSet::new(),
        report,
    };
    walk.syntax(&errors);
    if root.get_ref().is_empty() && errors.is_empty() {
        walk.report.add(Finding::warning("the file sets nothing"));
    }
    Config::from_table(walk.table("", root.get_ref(), FILE))
}

/// `text` with spaces for each line that goes wrong before its `=`. The parser would keep nothing
/// that follows such a line.
fn without_broken_keys(text: &str, errors: &[toml::de::Error]) -> String {
    let starts: BTreeSet<_> = errors
        .iter()
        .filter_map(|it| Some(it.span()?.start))
        .collect();
    let mut mended = String::new();
    for line in text.split_inclusive('\n') {
        let content = line.trim_end_matches('\n');
        let key = mended.len()..=mended.len() + content.find('=').unwrap_or(content.len());
        if starts.range(key).next().is_some() && !is_header(line) {
            mended += &" ".repeat(content.len());
            mended += &line[content.len()..];
        } else {
            mended += line;
        }
    }
    mended
}

fn is_header(line: &str) -> bool {
    line.trim_start_matches([' ', '\t', '\u{feff}'])
        .starts_with('[')
}

struct Walk<'a> {
    text: &'a str,
    lines: Lines,
    /// The lines at whose meaning the parser could only guess. Nothing more is said of them.
    garbled: BTreeSet<usize>,
    report: &'a mut Report,
}

impl Walk<'_> {
    /// Notes the first error of each line, since the others follow from it.
    fn syntax(&mut self, errors: &[toml::de::Error]) {
        let text = self.text.trim_start_matches('\u{feff}');
        let lines: Vec<_> = text.split('\n').map(|it| it.trim_ascii()).collect();
        let mut noted = BTreeSet::new();
        for error in errors {
            let number = self.lines.number(error.span().map_or(0, |span| span.start));
            if !noted.insert(number) {
                continue;
            }
            let (line, later) = (lines[number - 1], &lines[number..]);
            let fault = Finding::fault(format!("this is not TOML: {}", error.message()));
            let shown = Some(line).filter(|line| !line.is_empty());
            self.report.add(fault.on_line(number, shown));
            // The keys under a broken header are in no known table.
            let keys = later
                .iter()
                .take_while(|it| is_header(line) && !is_header(it));
            self.garbled.extend(number..=number + keys.count());
        }
    }

    /// Notes where a key is. Gives whether its line can be trusted.
    fn locate(&mut self, path: &str, found: &Spanned<DeValue<'_>>) -> bool {
        let line = self.lines.number(found.span().start);
        let holds_tables = match found.get_ref() {
            DeValue::Array(items) => items.iter().any(|item| item.get_ref().is_table()),
            other => other.is_table(),
        };
        let written = self.text.get(found.span()).filter(|_| !holds_tables);
        self.report.locate(path, line, written);
        !self.garbled.contains(&line)
    }

    fn table(&mut self, path: &str, found: &DeTable<'_>, keys: &[Key]) -> Table {
        let mut valid = Table::new();
        for (name, found) in found {
            let (name, path) = (name.get_ref(), child(path, name.get_ref()));
            let is_trusted = self.locate(&path, found);
            let Some(key) = keys.iter().find(|key| key.name == name) else {
                if is_trusted {
                    self.report.fault(&path, unknown(name, keys));
                }
                continue;
            };
            if let Some(release) = key.since.filter(|_| is_trusted) {
                self.report
                    .add_at(&path, Finding::needing("the key", release));
            }
            if let Some(value) = self.value(&path, found, key.shape) {
                valid.insert(name.to_string(), value);
            }
        }
        // A line that is not TOML may be the one that has it.
        for key in keys.iter().filter(|_| self.garbled.is_empty()) {
            if key.required && !found.contains_key(key.name) {
                let message = format!("lacks the key {}", key.name);
                self.report.fault(path, message);
            }
        }
        valid
    }

    fn value(&mut self, path: &str, found: &Spanned<DeValue<'_>>, shape: Shape) -> Option<Value> {
        let is_trusted = self.locate(path, found);
        let rule = match (shape, found.get_ref()) {
            (Shape::Table(keys), DeValue::Table(table)) => {
                return Some(self.table(path, table, keys).into());
            }
            (Shape::Named(keys), DeValue::Table(tables)) => {
                return Some(self.named(path, tables, keys).into());
            }
            (Shape::List(keys), DeValue::Array(items)) => {
                let item = |(index, item)| {
                    let valid = self.value(&format!("{path}[{index}]"), item, Shape::Table(keys));
                    valid.unwrap_or_else(|| Table::new().into())
                };
                return Some(Value::Array(items.iter().enumerate().map(item).collect()));
            }
            _ if !is_trusted => return None,
            (Shape::One(scalar) | Shape::Likely(scalar), found) => match scalar.read(found) {
                Some(valid) => {
                    if valid.type_str() != found.type_str() || valid.as_str() != found.as_str() {
                        let message = format!("NVIDIA's manual would have it as {valid}");
                        self.report.warn(path, message);
                    }
                    return Some(valid);
                }
                None => match (shape, word_or_number(found)) {
                    (Shape::Likely(_), Some(kept)) => {
                        self.report
                            .warn(path, format!("should be {}", scalar.rule()));
                        return Some(kept);
                    }
                    _ => scalar.rule(),
                },
            },
            (Shape::Table(_), _) => "a table, under one pair of brackets".into(),
            (Shape::Named(_), _) => format!("tables with names, as [{path}.NAME]"),
            (Shape::List(_), _) => {
                "an array of tables, each under [[two pairs of brackets]]".into()
            }
        };
        self.report.fault(path, format!("must be {rule}"));
        None
    }

    fn named(&mut self, path: &str, found: &DeTable<'_>, keys: &'static [Key]) -> Table {
        let mut valid = Table::new();
        for (name, found) in found {
            let (name, path) = (name.get_ref(), child(path, name.get_ref()));
            if self.locate(&path, found) && !is_mps_name(name) {
                let message = format!("the name must be {MPS_NAME}");
                self.report.fault(&path, message);
            }
            if let Some(value) = self.value(&path, found, Shape::Table(keys)) {
                valid.insert(name.to_string(), value);
            }
        }
        valid
    }
}

fn word_or_number(found: &DeValue<'_>) -> Option<Value> {
    match found {
        DeValue::String(text) => Some(text.as_ref().into()),
        DeValue::Integer(number) => integer(number).map(Value::from),
        _ => None,
    }
}

fn unknown(name: &str, keys: &[Key]) -> String {
    // The daemon's flags have dashes where its keys have underscores.
    let loosely = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let (name, names) = (loosely(name), keys.iter().map(|key| key.name));
    match names.clone().find(|known| loosely(known) == name) {
        Some(known) => format!("is an unknown key; write {known}"),
        None => format!(
            "is an unknown key; here the keys are {}",
            Vec::from_iter(names).join(", ")
        ),
    }
}
