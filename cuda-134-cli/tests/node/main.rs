//! `doctor` and `selftest`: the binary on the presets, and the same code on other machines.

mod command;
mod doctor;
mod rig;
mod selftest;
