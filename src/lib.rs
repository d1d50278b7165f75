//! Examples and end-to-end tests of the workspace. The README's program is tested here too.
#![cfg_attr(doctest, doc = include_str!("../README.md"))]
