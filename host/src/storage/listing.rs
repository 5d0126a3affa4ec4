//! Finds the files of an input, and never any outside it.
//!
//! Local inputs are walked directly: object_store would follow links out of the input, and leave
//! out files with names such as `data#1`.

use super::commit::{INTENT, SUCCESS};
use super::file::version_of;
use super::{Directory, Patience, StorageError, blocking, failed};
use crate::limits::{self, Exceeded};
use crate::location::Location;
use crate::plan::InputFile;
use crate::spec::Grant;
use globset::{GlobBuilder, GlobMatcher};
use std::path::Path;

/// Why an input has no files to give.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum ListError {
    #[error("the input {0} does not exist")]
    Missing(Location),
    #[error("the input {0} has no files (those whose names start with `.` or `_` are skipped)")]
    Empty(Location),
    #[error("no file matches {0}")]
    NoMatch(Location),
    #[error("`{0}` is not a path below the input")]
    Escapes(String),
    #[error("{0} is a link that leads out of the input: give its target as an --input")]
    LinkOut(Location),
    #[error("{0} is not a regular file with a UTF-8 name")]
    Irregular(Location),
    #[error("{0} is an output whose commit has not finished")]
    Uncommitted(Location),
    #[error("the glob is not valid: {0}")]
    BadGlob(#[from] globset::Error),
    #[error(transparent)]
    Limit(#[from] Exceeded),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '[', '{'])
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

fn matcher(glob: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(GlobBuilder::new(glob).literal_separator(true).build()?.compile_matcher())
}

/// A glob, which also selects all that is below a directory that it matches.
struct Selector {
    whole: Option<GlobMatcher>,
    /// Each name of the glob, up to any `**`.
    names: Vec<(GlobMatcher, bool)>,
}

impl Selector {
    fn new(glob: &str) -> Result<Self, globset::Error> {
        let names = glob.split('/').take_while(|name| !name.is_empty() && *name != "**");
        // Braces that hold a slash do not divide into names.
        let names = names.map_while(|name| Some((matcher(name).ok()?, is_hidden(name)))).collect();
        Ok(Self { whole: (!glob.is_empty()).then(|| matcher(glob)).transpose()?, names })
    }

    /// Whether this path, or anything below it, may be selected.
    fn may_lead_to_match(&self, path: &str) -> bool {
        path.split('/').enumerate().all(|(depth, name)| match self.names.get(depth) {
            Some((glob, asks_for_hidden)) => {
                glob.is_match(name) && (*asks_for_hidden || !is_hidden(name))
            }
            None => !is_hidden(name),
        })
    }

    fn matches(&self, path: &str) -> bool {
        let mut ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        self.whole.as_ref().is_none_or(|glob| ends.any(|end| glob.is_match(&path[..end])))
    }
}

/// What is at a location.
enum Found {
    Nothing,
    File(InputFile),
    Directory,
}

impl Grant {
    /// Checks that an `--input` exists. A name with `*`, `?`, `[` or `{` is a glob, unless something
    /// has exactly that name.
    pub async fn resolve(input: &Location) -> Result<Self, ListError> {
        let (mut base, mut names) = (input.resolved(), Vec::new());
        while matches!(look(&base, Patience::Brief).await?, Found::Nothing) {
            match base.split_last().filter(|_| is_glob(&base.to_string())) {
                Some((above, name)) => (base, _) = (above, names.insert(0, name)),
                None if names.is_empty() => return Err(ListError::Missing(input.clone())),
                None => return Err(ListError::NoMatch(input.clone())),
            }
        }
        let glob = names.join("/");
        Selector::new(&glob)?;
        Ok(Self { base, glob })
    }

    /// Whether the job could read anything that is at or below `place`.
    pub fn reaches(&self, place: &Location) -> bool {
        match place.names_below(&self.base) {
            // Hidden names are skipped in a listing, but `Input::join` can name them.
            Some(names) => Selector::new(&self.glob).is_ok_and(|selector| {
                names.iter().zip(&selector.names).all(|(name, (glob, _))| glob.is_match(name))
            }),
            None => self.base.names_below(place).is_some(),
        }
    }

    /// The files at the path or glob `below`, in order, and the directory that their paths are in.
    pub async fn list(&self, below: &str) -> Result<(Location, Vec<InputFile>), ListError> {
        let below = below.trim_end_matches('/');
        if !below.is_empty()
            && (below.contains('\\')
                || below.split('/').any(|name| matches!(name, "" | "." | "..")))
        {
            return Err(ListError::Escapes(below.into()));
        }
        let (granted, named) = (
            Selector::new(&self.glob)?,
            self.base.join(if below.is_empty() { &self.glob } else { below }),
        );
        match look(&self.base, Patience::Long).await? {
            Found::Nothing => return Err(ListError::Missing(self.base.clone())),
            Found::File(file) if below.is_empty() && self.glob.is_empty() => {
                return Ok((self.base.split_last().expect("a file has a name").0, vec![file]));
            }
            Found::File(_) => return Err(ListError::NoMatch(named)),
            Found::Directory => {}
        }
        let is_literal = !below.is_empty()
            && (!is_glob(below) || !matches!(look(&named, Patience::Long).await?, Found::Nothing));
        let (glob, start) = match below {
            "" => (self.glob.clone(), String::new()),
            _ if is_literal => (globset::escape(below), below.into()),
            _ => (
                below.into(),
                Vec::from_iter(below.split('/').take_while(|name| !is_glob(name))).join("/"),
            ),
        };
        let selector = Selector::new(&glob)?;
        let mut walk = Walk {
            base: self.base.clone(),
            selector,
            granted,
            files: Vec::new(),
            has_success: false,
        };
        let Walk { mut files, has_success, .. } = match self.base.as_local().map(Path::to_owned) {
            Some(root) => blocking(move || walk.local(&root).map(|()| walk)).await?,
            None => walk.remote(&start).await.map(|()| walk)?,
        };
        files.sort_by(|a, b| a.path.cmp(&b.path));
        match files.is_empty() && !has_success {
            false => Ok((self.base.clone(), files)),
            true if glob.is_empty() => Err(ListError::Empty(named)),
            true => Err(ListError::NoMatch(named)),
        }
    }
}

async fn look(location: &Location, patience: Patience) -> Result<Found, ListError> {
    let name = location.split_last().map(|(_, name)| name);
    if let Location::Local(path) = location {
        return match (path.metadata(), name) {
            (Ok(meta), _) if meta.is_dir() => Ok(Found::Directory),
            (Ok(meta), Some(name)) if meta.is_file() => Ok(Found::File(InputFile {
                path: name.into(),
                size: meta.len(),
                version: version_of(&meta),
            })),
            (Ok(_), _) => Err(ListError::Irregular(location.clone())),
            (Err(error), _)
                if matches!(
                    error.kind(),
                    std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(Found::Nothing)
            }
            (Err(error), _) => Err(failed("read", location)(error).into()),
        };
    }
    let directory = Directory::open(location, patience).await?;
    if !directory.list_some("", 1).await?.is_empty() {
        return Ok(Found::Directory);
    }
    let Some(name) = name else { return Ok(Found::Directory) };
    let file = |object: super::Object| InputFile {
        path: name.into(),
        size: object.size,
        version: object.version.unwrap_or_default(),
    };
    Ok(directory.head("").await?.map(file).map_or(Found::Nothing, Found::File))
}

struct Walk {
    base: Location,
    selector: Selector,
    granted: Selector,
    files: Vec<InputFile>,
    /// A job that saved no records leaves only this marker, and that is an empty dataset.
    has_success: bool,
}

impl Walk {
    fn selects(&self, path: &str) -> bool {
        self.selector.may_lead_to_match(path)
            && self.selector.matches(path)
            && self.granted.matches(path)
    }

    fn add(&mut self, file: InputFile) -> Result<(), ListError> {
        self.files.push(file);
        Ok(limits::check_count("the number of input files", self.files.len(), limits::INPUT_FILES)?)
    }

    /// Looks at a path for the marks that an output has.
    fn notice(&mut self, path: &str) -> Result<(), ListError> {
        let directory_of = |marker: &str| {
            let directory =
                path.strip_suffix(marker).filter(|rest| rest.is_empty() || rest.ends_with('/'))?;
            self.selects(&format!("{directory}part-00000")).then_some(directory)
        };
        if let Some(directory) = directory_of(INTENT) {
            return Err(ListError::Uncommitted(self.base.join(directory.trim_end_matches('/'))));
        }
        self.has_success |= directory_of(SUCCESS).is_some();
        Ok(())
    }

    fn local(&mut self, root: &Path) -> Result<(), ListError> {
        let mut entries = walkdir::WalkDir::new(root).follow_links(true).min_depth(1).into_iter();
        while let Some(entry) = entries.next() {
            let own = entry
                .as_ref()
                .map_or_else(|error| error.path().unwrap_or(root), |entry| entry.path())
                .to_owned();
            let names =
                own.strip_prefix(root).unwrap_or(&own).iter().map(|name| name.to_string_lossy());
            let path = Vec::from_iter(names).join("/");
            let is_directory = entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir());
            if !self.selector.may_lead_to_match(&path) {
                self.notice(&path)?;
                if is_directory {
                    entries.skip_current_dir();
                    if path.ends_with(super::commit::WORK) && own.with_file_name(INTENT).exists() {
                        self.notice(&format!(
                            "{}{INTENT}",
                            path.trim_end_matches(super::commit::WORK)
                        ))?;
                    }
                }
                continue;
            }
            let here = self.base.join(&path);
            let entry =
                entry.map_err(|error| failed("list", &here)(std::io::Error::from(error)))?;
            if !is_directory && !self.selects(&path) {
                continue;
            }
            if entry.path_is_symlink() {
                let target = Location::Local(own.clone()).resolved().names_below(&self.base);
                if !target.is_some_and(|names| self.granted.matches(&names.join("/"))) {
                    return Err(ListError::LinkOut(here));
                }
            }
            if !is_directory {
                let meta = entry
                    .metadata()
                    .map_err(|error| failed("read", &here)(std::io::Error::from(error)))?;
                if !meta.is_file() || own.to_str().is_none() {
                    return Err(ListError::Irregular(here));
                }
                self.add(InputFile {
                    path: path.into(),
                    size: meta.len(),
                    version: version_of(&meta),
                })?;
            }
        }
        Ok(())
    }

    async fn remote(&mut self, start: &str) -> Result<(), ListError> {
        let directory = Directory::open(&self.base, Patience::Long).await?;
        let mut objects = directory.list_some(start, 2 * limits::INPUT_FILES as usize).await?;
        limits::check_count(
            "the number of input files",
            objects.len() / 2,
            limits::INPUT_FILES - 1,
        )?;
        if objects.is_empty() && !start.is_empty() {
            objects.extend(directory.head(start).await?);
        }
        for (index, object) in objects.iter().enumerate() {
            self.notice(&object.name)?;
            // Consoles make an empty object to stand for a folder.
            let inside = format!("{}/", object.name);
            let is_folder = || {
                let later = &objects[index..];
                later
                    .get(later.partition_point(|other| other.name < inside))
                    .is_some_and(|next| next.name.starts_with(&inside))
            };
            if !object.name.is_empty()
                && self.selects(&object.name)
                && !(object.size == 0 && is_folder())
            {
                let version = object.version.clone().unwrap_or_default();
                self.add(InputFile {
                    path: object.name.as_str().into(),
                    size: object.size,
                    version,
                })?;
            }
        }
        Ok(())
    }
}
