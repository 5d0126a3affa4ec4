//! A project of the `map-combine-reduce` world, whose toolchain keeps no record of its builds.

use crate::ids::Digest;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

pub const WORLD: &str = "map-combine-reduce";

pub struct Project {
    pub directory: PathBuf,
    /// Where everything that is built goes.
    pub target: PathBuf,
    pub component: PathBuf,
}

impl Project {
    pub fn new(directory: &Path) -> Result<Self> {
        let directory = std::path::absolute(directory)?;
        let target = directory.join("target");
        std::fs::create_dir_all(&target)
            .with_context(|| format!("cannot create {}", target.display()))?;
        let name = directory.file_name().unwrap_or("job".as_ref());
        Ok(Self { component: target.join(name).with_added_extension("wasm"), directory, target })
    }

    pub fn build(self, build: fn(&Self) -> Result<()>) -> Result<PathBuf> {
        build(&self).map(|()| self.component)
    }

    /// An interpreter's snapshot differs with every build, and each machine would compile it again.
    pub fn build_if_changed(self, build: fn(&Self) -> Result<()>) -> Result<PathBuf> {
        let (stamp, sources) = (self.target.join("sources"), self.sources().to_string());
        if !self.component.is_file()
            || std::fs::read_to_string(&stamp).ok().as_ref() != Some(&sources)
        {
            std::fs::write(&stamp, "")?;
            build(&self)?;
            std::fs::write(&stamp, sources)?;
        }
        Ok(self.component)
    }

    /// Changes with any file that the build may read. A job's outputs are not among them.
    fn sources(&self) -> Digest {
        let is_source = |entry: &DirEntry| {
            let (name, path) = (entry.file_name().to_string_lossy(), entry.path());
            entry.depth() == 0
                || !(name.starts_with('.')
                    || name == "__pycache__"
                    || path == self.target
                    || path.join("_SUCCESS").exists())
        };
        let entries =
            WalkDir::new(&self.directory).follow_links(true).sort_by_file_name().into_iter();
        let versions = entries.filter_entry(is_source).flatten().filter_map(|entry| {
            let file = entry.metadata().ok().filter(|file| file.is_file())?;
            Some((entry.path().display().to_string(), file.len(), file.modified().ok()?))
        });
        Digest::of_value(&Vec::from_iter(versions))
    }
}
