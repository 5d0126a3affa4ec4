//! Lists the files under `templates/`, links followed, for `wasmgrid new`.

use std::path::Path;
use std::{env, fs, io};

fn list(directory: &Path, prefix: &str, table: &mut Vec<String>) -> io::Result<()> {
    println!("cargo::rerun-if-changed={}", directory.display());
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let name = format!("{prefix}{}", path.file_name().unwrap_or_default().display());
        if path.is_dir() {
            list(&path, &format!("{name}/"), table)?;
        } else {
            table.push(format!("({name:?}, include_str!({:?}))", std::path::absolute(path)?));
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut table = Vec::new();
    list(Path::new("templates"), "", &mut table)?;
    table.sort();
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&out).join("templates.rs"), format!("[{}]", table.join(",\n")))
}
