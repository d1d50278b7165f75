//! The words for the codes with which custom kernels fail a stream.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

type Describe = fn(u32, [u64; 4]) -> String;

static DESCRIBERS: Mutex<BTreeMap<u32, Describe>> = Mutex::new(BTreeMap::new());

/// Puts `describe(code, values)` in the message of each [`ErrorKind::Custom`](crate::ErrorKind::Custom)
/// with this `code`, in the whole process.
///
/// A library's kernel fails at a wait of its user's, which knows only the numbers. With this, that
/// error still names its cause. Choose codes that no other library would: the last call for a code wins.
///
/// ```
/// const NO_SUCH_EXPERT: u32 = 0x6d0e_0001;
/// cuda_134::device_header::describe_failure(NO_SUCH_EXPERT, |_, [token, expert, ..]| {
///     format!("token {token} is routed to expert {expert}, which does not exist")
/// });
/// ```
pub fn describe_failure(code: u32, describe: fn(u32, [u64; 4]) -> String) {
    (DESCRIBERS.lock().unwrap_or_else(PoisonError::into_inner)).insert(code, describe);
}

pub(super) fn describe(code: u32, values: [u64; 4]) -> String {
    let describers = DESCRIBERS.lock().unwrap_or_else(PoisonError::into_inner);
    let describe = describers.get(&code).copied();
    drop(describers);
    describe.map_or_else(
        || format!("it gave its own code {code} and the values {values:?}"),
        |describe| describe(code, values),
    )
}
