//! CUDA version numbers.

use core::fmt;

/// A CUDA version as the driver counts: 1000 × major + 10 × minor.
///
/// ```
/// use cuda_sys_134::Version;
///
/// assert_eq!(Version(13040).to_string(), "13.4");
/// assert!(Version(12090) < Version::OLDEST_DRIVER);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub i32);

impl Version {
    /// The oldest driver that the loader accepts.
    pub const OLDEST_DRIVER: Self = Self(13000);
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}
