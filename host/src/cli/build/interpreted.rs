//! Python and JavaScript, whose components hold an interpreter that has loaded the job.

use super::project::{Project, WORLD};
use super::tool;
use anyhow::Result;
use std::process::Command;

/// Left to itself, the bundler finds only packages that have `exports`, and jco adds imports to the
/// world for a bare `console` or `fetch`.
const BUNDLER_SETTINGS: &str = "export default {
  external: [/^wasmgrid:/],
  resolve: { mainFields: ['module', 'main'] },
  transform: { define: { console: 'globalThis.console', fetch: 'globalThis.fetch' } },
};";

pub fn python(Project { directory, target, component }: &Project) -> Result<()> {
    // Only what `requirements.txt` names, and not whatever else is installed on this machine.
    let environment = target.join("python");
    let packages = environment.join("lib/site-packages");
    if environment.exists() {
        std::fs::remove_dir_all(&environment)?;
    }
    std::fs::create_dir_all(&packages)?;
    let requirements =
        std::fs::read_to_string(directory.join("requirements.txt")).unwrap_or_default();
    if requirements.lines().any(|line| line.trim().starts_with(|first| first != '#')) {
        let mut pip = Command::new("python3");
        pip.args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "--no-compile",
        ]);
        // The version is that of the interpreter in the component, which can load no native code.
        pip.args(["--python-version=3.14", "--platform=any", "--only-binary=:all:"]);
        pip.args(["--requirement", "requirements.txt", "--target"]).arg(&packages);
        tool(directory, &mut pip, "install Python 3 and pip")?;
    }
    let mut build = Command::new("componentize-py");
    build.args(["--wit-path", "wit", "--world", WORLD, "componentize", "glue", "--output"]);
    build.arg(component).env("VIRTUAL_ENV", environment);
    tool(directory, &mut build, "install it with `pip install componentize-py==0.25.1`").map(drop)
}

pub fn javascript(Project { directory, target, component }: &Project) -> Result<()> {
    std::fs::write(target.join("bundle.mjs"), BUNDLER_SETTINGS)?;
    let name = if cfg!(windows) { "jco.cmd" } else { "jco" };
    let own = directory.join("node_modules/.bin").join(name);
    let mut build = Command::new(if own.exists() { own } else { name.into() });
    build.args(["componentize", "glue.js", "--wit", "wit", "--world-name", WORLD]);
    build.args(["--bundle", "--bundle-config", "target/bundle.mjs"]);
    // QuickJS frees memory at once. The default engine outgrows `--memory` in a long task.
    build.args(["--backend", "quickjs", "--backend-qjs-disable-async", "--out"]).arg(component);
    let to_install = format!(
        "install Node.js 20 or later, and run `npm install --ignore-scripts` in {}",
        directory.display()
    );
    tool(directory, &mut build, &to_install).map(drop)
}
