// Cargo passes a crate's linker arguments to no crate that depends on it. So tensorflow-sys cannot give a program its
// run path, and the program's own build script must.
fn main() {
    let tensorflow = pkg_config::probe_library("tensorflow")
        .expect("pkg-config does not find tensorflow. Set PKG_CONFIG_PATH to PREFIX/lib/pkgconfig");
    for folder in tensorflow.link_paths {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.display());
    }
}
