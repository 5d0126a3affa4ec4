//! Where a store, an input or an output is.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

/// An object storage service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// `s3://`
    S3,
    /// `gs://`
    Google,
    /// `az://`
    Azure,
}

const SCHEMES: [(&str, Service); 3] =
    [("s3", Service::S3), ("gs", Service::Google), ("az", Service::Azure)];

/// A path or an object URL. Names are taken as they are written: nothing is percent-decoded.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Location {
    /// An absolute path, in UTF-8, which must mean the same on every machine of the grid.
    Local(PathBuf),
    /// A key, or a prefix of whole segments, in a bucket.
    Object {
        /// Who keeps the bucket.
        service: Service,
        /// The bucket.
        bucket: String,
        /// Has no slash at either end.
        key: String,
    },
}

/// Text that is not a location.
#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not a path or an s3://, gs:// or az:// URL: {reason}")]
pub struct BadLocation {
    text: String,
    reason: &'static str,
}

impl FromStr for Location {
    type Err = BadLocation;

    fn from_str(text: &str) -> Result<Self, BadLocation> {
        let bad = |reason| BadLocation { text: text.into(), reason };
        let Some((scheme, rest)) =
            text.strip_prefix("file://").is_none().then(|| text.split_once("://")).flatten()
        else {
            let path = std::path::absolute(text.strip_prefix("file://").unwrap_or(text));
            let path: PathBuf = path.map_err(|_| bad("it is empty"))?.components().collect();
            return path.to_str().map(|_| Self::Local(path.clone())).ok_or(bad("it is not UTF-8"));
        };
        let service = SCHEMES
            .iter()
            .find(|known| known.0.eq_ignore_ascii_case(scheme))
            .ok_or(bad("the scheme is unknown"))?
            .1;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let key = key.trim_end_matches('/');
        if bucket.is_empty()
            || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        {
            return Err(bad("the bucket's name is not valid"));
        }
        if !key.is_empty() && key.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(bad("it has an empty, `.` or `..` segment"));
        }
        Ok(Self::Object { service, bucket: bucket.into(), key: key.into() })
    }
}

impl Location {
    /// What lies at the relative path `below`.
    pub fn join(&self, below: &str) -> Self {
        match self {
            _ if below.is_empty() => self.clone(),
            Self::Local(path) => Self::Local(path.join(below)),
            Self::Object { service, bucket, key } => {
                let key = if key.is_empty() { below.into() } else { format!("{key}/{below}") };
                Self::Object { service: *service, bucket: bucket.clone(), key }
            }
        }
    }

    /// The location above, and the last name.
    pub fn split_last(&self) -> Option<(Self, String)> {
        match self {
            Self::Local(path) => {
                Some((Self::Local(path.parent()?.into()), path.file_name()?.to_str()?.into()))
            }
            Self::Object { key, .. } if key.is_empty() => None,
            Self::Object { service, bucket, key } => {
                let (above, name) = key.rsplit_once('/').unwrap_or(("", key));
                Some((
                    Self::Object { service: *service, bucket: bucket.clone(), key: above.into() },
                    name.into(),
                ))
            }
        }
    }

    /// The names that lead here from `above`, if this is that or lies below it.
    pub fn names_below(&self, above: &Self) -> Option<Vec<String>> {
        let (mut here, mut names) = (self.clone(), Vec::new());
        while here != *above {
            let name;
            (here, name) = here.split_last()?;
            names.insert(0, name);
        }
        Some(names)
    }

    /// Whether either lies in the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.names_below(other).is_some() || other.names_below(self).is_some()
    }

    /// The same place with no symbolic link or `..` in its path, as far as it exists.
    pub fn resolved(&self) -> Self {
        let Self::Local(path) = self else { return self.clone() };
        let mut resolved = PathBuf::new();
        for component in path.components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
                let real = resolved.canonicalize().ok();
                resolved = real.filter(|path| path.to_str().is_some()).unwrap_or(resolved);
            }
        }
        Self::Local(resolved)
    }

    /// The path, if it is local.
    pub fn as_local(&self) -> Option<&Path> {
        if let Self::Local(path) = self { Some(path) } else { None }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Object { service, bucket, key } => {
                let scheme =
                    SCHEMES.iter().find(|known| known.1 == *service).expect("all are listed").0;
                write!(f, "{scheme}://{bucket}/{key}")
            }
        }
    }
}

impl TryFrom<String> for Location {
    type Error = BadLocation;

    fn try_from(text: String) -> Result<Self, BadLocation> {
        text.parse()
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}
