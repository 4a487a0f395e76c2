//! The build script of every library: gives it its soname and links it to the layers below.
//!
//! A crate lists those layers as dependencies only so that cargo builds them first. It never uses
//! them as Rust crates, so every call goes through the dynamic linker.

use std::env;
use std::path::PathBuf;

fn main() {
    let name = env::var("CARGO_PKG_NAME").unwrap().replace("sim-", "").replace('-', "_");
    let below: &[&str] = match name.as_str() {
        "acl_rt_impl" => &["runtime"],
        "ascendcl" => &["acl_rt_impl", "runtime"],
        "nnopbase" | "acl_op_compiler" | "hccl" | "atb" => &["ascendcl", "runtime"],
        "opapi" | "cust_opapi" => &["nnopbase"],
        _ => &[],
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let built = out.ancestors().nth(3).unwrap().join("deps");

    println!("cargo::rerun-if-changed=../link.rs");
    for library in below {
        println!("cargo::rustc-link-arg={}/lib{library}.so", built.display());
    }
    // `nodelete`, since the runtime's threads outlive any dlclose.
    for option in ["--build-id", "--no-undefined", "-z,nodelete", "-rpath,$ORIGIN"] {
        println!("cargo::rustc-link-arg=-Wl,{option}");
    }
    // The empty library is installed under several names.
    if name != "empty" {
        println!("cargo::rustc-link-arg=-Wl,-soname,lib{name}.so");
    }
}
