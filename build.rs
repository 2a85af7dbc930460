//! Links the shell at a fixed address on Linux.
//!
//! Otherwise the loader patches some 400,000 pointers at each start, which is nearly half of what a
//! short statement costs. The stack, the heap and shared libraries still get random addresses.

use std::env;

fn main() {
    println!("cargo::rerun-if-env-changed=PAIMON_PIE");
    let is = |name: &str, value: &str| env::var(name).is_ok_and(|given| given == value);
    let has_glibc = is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu");
    let is_static =
        env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|all| all.contains("crt-static"));
    if has_glibc && !is_static && !is("PAIMON_PIE", "1") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
