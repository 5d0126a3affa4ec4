//! A component of another world.

fn main() {}
