//! `wasmgrid new`: writes a project from the templates in this binary.
//!
//! A Rust project gets its own copy of the SDK, so it builds with no registry or checkout.

use super::build::Language;
use super::text;
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::path::PathBuf;

/// Paths below `host/templates`, and contents. `build.rs` lists them.
const TEMPLATES: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/templates.rs"));

#[derive(Args)]
pub struct New {
    /// The directory to make
    name: PathBuf,
    /// The job's language
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
}

impl New {
    pub fn execute(self) -> Result<()> {
        let directory = self.name.display();
        let name = self.name.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        ensure!(
            is_plain && name.starts_with(char::is_alphabetic),
            "`{name}` must be letters, digits, `-` and `_`, and start with a letter"
        );
        ensure!(
            self.name
                .read_dir()
                .map_or(!self.name.exists(), |mut entries| entries.next().is_none()),
            "{directory} already exists"
        );
        for (template, contents) in TEMPLATES {
            let Some(path) = ["common/", self.lang.layout().0]
                .iter()
                .find_map(|folder| template.strip_prefix(folder))
            else {
                continue;
            };
            // Cargo would take a template with the real name for a package, and git for its own.
            let path = self.name.join(path.trim_end_matches(".template"));
            let write = || {
                std::fs::create_dir_all(path.parent().expect("it is in the project"))?;
                std::fs::write(&path, contents.replace("{{name}}", name))
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        text::print(format_args!(
            "made {directory}. To run it:\n  wasmgrid run {directory} --input {directory}/data --output {directory}/counts"
        ))
    }
}
