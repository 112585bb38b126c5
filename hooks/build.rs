//! Links the shim and the hook with the code that a start runs in one piece, as `start.ld` lists it.

fn main() {
    let script = std::path::absolute("../hooks/start.ld").expect("cargo sets the directory");
    println!("cargo::rerun-if-changed=../hooks/start.ld");
    // Only a release has the functions that the list names.
    if std::env::var("OPT_LEVEL").is_ok_and(|level| level == "s") {
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    }
}
