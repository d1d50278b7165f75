//! Teams and windows. A leaked window keeps its simulated process, so these have a binary of their own.

mod faults;
mod features;
mod rig;
mod windows;
