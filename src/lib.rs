//! Examples and end-to-end tests of the workspace. The programs in the docs are tested here too.
#![cfg_attr(doctest, doc = include_str!("../README.md"))]
#![cfg_attr(doctest, doc = include_str!("../docs/testing.md"))]
