//! C's `printf` formats, as a kernel has them.

use crate::ptx::Fault;

/// No width or precision is larger, which bounds the output.
const MAX_FIELD: usize = 4096;
const MAX_ARGUMENTS: usize = 32;

/// Where the values come from.
pub(super) trait Arguments {
    /// How many values have been asked for.
    fn taken(&self) -> usize;

    /// The next value, of 4 or 8 bytes.
    fn next(&mut self, size: usize) -> Result<u64, Fault>;

    /// The string at an address, up to its zero or `limit` bytes.
    fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, Fault>;
}

/// `%[flags][width][.precision][size]conversion`
#[derive(Debug, Default)]
struct Field {
    left: bool,
    zeros: bool,
    alternate: bool,
    /// What stands before a number that is not negative.
    plus: &'static str,
    width: usize,
    precision: Option<usize>,
    /// Of an integer.
    bits: u32,
}

/// Formats `text`. A conversion that CUDA lacks is copied as it stands, and so is any that comes
/// after the 32nd argument.
pub(super) fn format(mut text: &[u8], arguments: &mut dyn Arguments) -> Result<Vec<u8>, Fault> {
    let mut out = Vec::new();
    while let Some(start) = text.iter().position(|&byte| byte == b'%') {
        out.extend_from_slice(&text[..start]);
        let written = &text[start..];
        text = &written[1..];
        if arguments.taken() >= MAX_ARGUMENTS {
            out.push(b'%');
            accept(&mut text, "%");
            continue;
        }
        let field = Field::read(&mut text, arguments)?;
        match text.split_off_first().copied() {
            Some(b'%') => out.push(b'%'),
            Some(b'c') => field.pad(&mut out, "", &[arguments.next(4)? as u8], false),
            Some(b's') => {
                let string = match arguments.next(8)? {
                    0 => b"(null)".to_vec(),
                    address => arguments.string(address, field.precision.unwrap_or(usize::MAX))?,
                };
                field.pad(&mut out, "", &string, false);
            }
            Some(b'p') => match arguments.next(8)? {
                0 => field.pad(&mut out, "", b"(nil)", false),
                address => field.pad(&mut out, "0x", format!("{address:x}").as_bytes(), true),
            },
            Some(kind @ (b'd' | b'i' | b'u' | b'o' | b'x' | b'X')) => {
                let value = arguments.next(if field.bits == 64 { 8 } else { 4 })?;
                field.integer(&mut out, kind, value);
            }
            Some(kind) if b"aefg".contains(&kind.to_ascii_lowercase()) => {
                field.float(&mut out, kind, f64::from_bits(arguments.next(8)?));
            }
            _ => out.extend_from_slice(&written[..written.len() - text.len()]),
        }
    }
    out.extend_from_slice(text);
    Ok(out)
}

fn accept(text: &mut &[u8], prefix: &str) -> bool {
    let rest = text.strip_prefix(prefix.as_bytes());
    rest.map(|rest| *text = rest).is_some()
}

/// Takes digits, or a `*` and its argument.
fn number(text: &mut &[u8], arguments: &mut dyn Arguments) -> Result<i32, Fault> {
    if accept(text, "*") {
        return Ok(arguments.next(4)? as i32);
    }
    let mut value = 0_i32;
    while let [digit @ b'0'..=b'9', rest @ ..] = *text {
        value = value
            .saturating_mul(10)
            .saturating_add((digit - b'0').into());
        *text = rest;
    }
    Ok(value)
}

impl Field {
    fn read(text: &mut &[u8], arguments: &mut dyn Arguments) -> Result<Self, Fault> {
        let mut field = Self::default();
        while let [flag, rest @ ..] = *text {
            match flag {
                b'-' => field.left = true,
                b'0' => field.zeros = true,
                b'#' => field.alternate = true,
                b'+' => field.plus = "+",
                b' ' => field.plus = field.plus.max(" "),
                _ => break,
            }
            *text = rest;
        }
        let width = number(text, arguments)?;
        field.left |= width < 0;
        field.width = MAX_FIELD.min(width.unsigned_abs() as usize);
        if accept(text, ".") {
            let precision = usize::try_from(number(text, arguments)?).ok();
            field.precision = precision.map(|precision| precision.min(MAX_FIELD));
        }
        let size = ["hh", "h", "ll", "l", "z", "j", "t"]
            .into_iter()
            .find(|size| accept(text, size));
        field.bits = match size {
            Some("hh") => 8,
            Some("h") => 16,
            None => 32,
            Some(_) => 64,
        };
        Ok(field)
    }

    fn pad(&self, out: &mut Vec<u8>, prefix: &str, body: &[u8], takes_zeros: bool) {
        let missing = self.width.saturating_sub(prefix.len() + body.len());
        let (before, zeros, after) = match (self.left, self.zeros && takes_zeros) {
            (true, _) => (0, 0, missing),
            (false, true) => (0, missing, 0),
            (false, false) => (missing, 0, 0),
        };
        out.resize(out.len() + before, b' ');
        out.extend_from_slice(prefix.as_bytes());
        out.resize(out.len() + zeros, b'0');
        out.extend_from_slice(body);
        out.resize(out.len() + after, b' ');
    }

    fn integer(&self, out: &mut Vec<u8>, kind: u8, value: u64) {
        let spare = 64 - self.bits;
        let (signed, value) = ((value << spare) as i64 >> spare, value << spare >> spare);
        let marked = |mark| {
            if self.alternate && value != 0 {
                mark
            } else {
                ""
            }
        };
        let (prefix, mut digits) = match kind {
            b'u' => ("", value.to_string()),
            b'o' => ("", format!("{value:o}")),
            b'x' => (marked("0x"), format!("{value:x}")),
            b'X' => (marked("0X"), format!("{value:X}")),
            _ if signed < 0 => ("-", signed.unsigned_abs().to_string()),
            _ => (self.plus, signed.to_string()),
        };
        let precision = self.precision.unwrap_or(1);
        digits = format!("{:0>precision$}", digits.trim_start_matches('0'));
        if kind == b'o' && self.alternate && !digits.starts_with('0') {
            digits.insert(0, '0');
        }
        self.pad(out, prefix, digits.as_bytes(), self.precision.is_none());
    }

    fn float(&self, out: &mut Vec<u8>, kind: u8, value: f64) {
        let negative = value.is_sign_negative();
        let mut prefix = if negative { "-" } else { self.plus }.to_owned();
        let (size, precision) = (value.abs(), self.precision.unwrap_or(6));
        let (mut body, exponent) = match kind.to_ascii_lowercase() {
            _ if value.is_nan() => ("nan".to_owned(), String::new()),
            _ if value.is_infinite() => ("inf".to_owned(), String::new()),
            b'f' => (format!("{size:.precision$}"), String::new()),
            b'e' => {
                let (digits, power) = scientific(size, precision);
                (digits, format!("e{power:+03}"))
            }
            b'g' => self.shortest(size, precision.max(1)),
            _ => {
                prefix += "0x";
                hexadecimal(size, self.precision)
            }
        };
        if self.alternate && value.is_finite() && !body.contains('.') {
            body.push('.');
        }
        body += &exponent;
        if kind.is_ascii_uppercase() {
            prefix.make_ascii_uppercase();
            body.make_ascii_uppercase();
        }
        self.pad(out, &prefix, body.as_bytes(), value.is_finite());
    }

    /// The digits and the exponent of `%g`.
    fn shortest(&self, size: f64, significant: usize) -> (String, String) {
        let (mut digits, power) = scientific(size, significant - 1);
        let mut exponent = format!("e{power:+03}");
        if (-4..significant as i32).contains(&power) {
            let decimals = (significant as i32 - 1 - power) as usize;
            (digits, exponent) = (format!("{size:.decimals$}"), String::new());
        }
        if !self.alternate && digits.contains('.') {
            digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
        }
        (digits, exponent)
    }
}

/// The digits, with one before the point, and the power of ten.
fn scientific(size: f64, decimals: usize) -> (String, i32) {
    let text = format!("{size:.decimals$e}");
    let (digits, power) = text.split_once('e').unwrap_or((&text, "0"));
    (digits.to_owned(), power.parse().unwrap_or(0))
}

/// The digits and the exponent of `%a`.
fn hexadecimal(size: f64, precision: Option<usize>) -> (String, String) {
    const DIGITS: usize = 13;
    let (biased, fraction) = (size.to_bits() >> 52, size.to_bits() & ((1 << 52) - 1));
    let mut whole = u64::from(biased != 0) << 52 | fraction;
    let power = if whole == 0 {
        0
    } else {
        biased.max(1) as i64 - 1023
    };
    if let Some(kept @ ..DIGITS) = precision {
        let unit = 1 << (4 * (DIGITS - kept));
        whole = (whole + unit / 2 - 1 + (whole / unit) % 2) / unit * unit;
    }
    let fraction = format!("{:013x}", whole & ((1 << 52) - 1));
    let least = precision.unwrap_or(0);
    let fraction = format!("{:0<least$}", fraction.trim_end_matches('0'));
    let point = if fraction.is_empty() { "" } else { "." };
    (
        format!("{}{point}{fraction}", whole >> 52),
        format!("p{power:+}"),
    )
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use std::ffi::CString;

    use super::*;

    struct One(u64);

    impl Arguments for One {
        fn taken(&self) -> usize {
            0
        }

        fn next(&mut self, size: usize) -> Result<u64, Fault> {
            Ok(self.0 & (u64::MAX >> (64 - 8 * size)))
        }

        fn string(&mut self, _: u64, _: usize) -> Result<Vec<u8>, Fault> {
            unreachable!("no format here has a string")
        }
    }

    #[test]
    fn numbers_are_formatted_as_the_c_library_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let floats = [
            0.0,
            -0.5,
            1.5,
            2.5,
            1e-5,
            1e6,
            5e-324,
            f64::INFINITY,
            -f64::NAN,
        ];
        for _ in 0..20_000 {
            let flags: String = "-+ #0".chars().filter(|_| rng.u8(..4) == 0).collect();
            let width = ["", "3", "12", "30"][rng.usize(..4)];
            let precision = ["", "", ".", ".1", ".4", ".17"][rng.usize(..6)];
            let kinds = "d i u o x X hd hhu ld llx zu f F e E g G a A lf";
            let kind = rng.choice(kinds.split(' ').collect::<Vec<_>>()).unwrap();
            let is_float = kind.ends_with(|last| "fFeEgGaA".contains(last));
            let value = match (is_float, rng.u8(..3)) {
                (false, _) => rng.u64(..).unbounded_shr(rng.u32(..=64)),
                (true, 0) => floats[rng.usize(..floats.len())].to_bits(),
                (true, 1) => (rng.f64() * 10_f64.powi(rng.i32(-7..9))).to_bits(),
                (true, _) => rng.u64(..),
            };
            // Where `%#g` rounds up to a new power of ten, glibc drops zeros that C keeps.
            if flags.contains('#') && kind.eq_ignore_ascii_case("g") && precision != ".17" {
                continue;
            }
            let text = format!("<%{flags}{width}{precision}{kind}>");
            let (c_text, mut buffer) = (CString::new(text.as_str()).unwrap(), [0_u8; 512]);
            let (out, room) = (buffer.as_mut_ptr().cast(), buffer.len());
            // SAFETY: the format takes one value of this kind, and the buffer has that room.
            let len = unsafe {
                match is_float {
                    true => libc::snprintf(out, room, c_text.as_ptr(), f64::from_bits(value)),
                    false => libc::snprintf(out, room, c_text.as_ptr(), value),
                }
            };
            let own = format(text.as_bytes(), &mut One(value)).unwrap();
            assert_eq!(
                str::from_utf8(&own),
                str::from_utf8(&buffer[..len as usize]),
                "{text} of {value:#x}"
            );
        }
    }

    #[test]
    fn what_is_not_a_conversion_is_copied() {
        assert_eq!(format(b"%n %5q 100%", &mut One(0)).unwrap(), b"%n %5q 100%");
    }
}
