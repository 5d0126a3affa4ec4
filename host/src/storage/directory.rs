//! A local directory or a prefix in a bucket, behind one small interface.

use super::cloud::{self, Cloud};
use super::{StorageError, blocking, failed};
use crate::encoding::{DecodeError, Sealed};
use crate::location::Location;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload,
};
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

type Result<T> = std::result::Result<T, StorageError>;

/// How long a service that does not answer is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Patience {
    /// Seconds: somebody is waiting, and may have mistyped the address.
    Brief,
    /// Minutes: it has worked, and will again.
    Long,
}

/// A file or an object.
#[derive(Clone, Debug)]
pub struct Object {
    /// Its path below the directory.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// When it was last written.
    pub modified: SystemTime,
    /// Its ETag.
    pub version: Option<String>,
}

/// A place that holds named objects. Names are relative paths with `/`.
#[derive(Clone)]
pub struct Directory {
    location: Location,
    prefix: String,
    objects: Arc<dyn ObjectStore>,
    /// The same, but a write is on disk when it returns.
    durable: Arc<dyn ObjectStore>,
    pub(super) cloud: Option<Arc<dyn Cloud>>,
}

impl Directory {
    /// Makes no request, and creates nothing.
    pub async fn open(location: &Location, patience: Patience) -> Result<Self> {
        let (prefix, objects, durable, cloud): (_, Arc<dyn ObjectStore>, Arc<dyn ObjectStore>, _) =
            match location {
                Location::Local(path) => {
                    let prefix = Path::from_absolute_path(path).map_err(failed("use", location))?;
                    (
                        prefix.to_string(),
                        Arc::new(LocalFileSystem::new()),
                        Arc::new(LocalFileSystem::new().with_fsync(true)),
                        None,
                    )
                }
                Location::Object { service, bucket, key } => {
                    let client = cloud::client(*service, bucket, patience)
                        .await
                        .map_err(failed("use", location))?;
                    (key.clone(), client.clone(), client.clone(), Some(client))
                }
            };
        Ok(Self { location: location.clone(), prefix, objects, durable, cloud })
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// `Path::from` would percent-encode the name, and so name another object.
    pub(super) fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.prefix).trim_matches('/'))
            .map_err(failed("use", &self.location.join(name)))
    }

    pub(super) fn check<T>(
        &self,
        verb: &'static str,
        name: &str,
        result: object_store::Result<T>,
    ) -> Result<T> {
        result.map_err(|error| failed(verb, &self.location.join(name))(error))
    }

    /// A missing bucket is also "not found", but must not pass for a missing object.
    pub(super) fn optional<T>(
        &self,
        verb: &'static str,
        name: &str,
        result: object_store::Result<T>,
    ) -> Result<Option<T>> {
        match result {
            Err(Error::NotFound { source, .. }) if !source.to_string().contains("NoSuchBucket") => {
                Ok(None)
            }
            result => self.check(verb, name, result).map(Some),
        }
    }

    fn describe(&self, meta: ObjectMeta) -> Object {
        let name = meta.location.as_ref()[self.prefix.len()..].trim_start_matches('/').into();
        Object { name, size: meta.size, modified: meta.last_modified.into(), version: meta.e_tag }
    }

    /// An object's size and version, if it exists.
    pub async fn head(&self, name: &str) -> Result<Option<Object>> {
        let meta = self.optional("read", name, self.objects.head(&self.path(name)?).await)?;
        Ok(meta.map(|meta| self.describe(meta)))
    }

    /// An object's contents, if it exists.
    pub async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let path = self.path(name)?;
        self.optional("read", name, async { self.objects.get(&path).await?.bytes().await }.await)
    }

    /// A stored value, if it exists.
    pub async fn get_sealed<T: Sealed>(&self, name: &str) -> Result<Option<T>> {
        self.get_with(name, T::unseal).await
    }

    /// What `decode` makes of an object, if it exists.
    pub async fn get_with<T>(
        &self,
        name: &str,
        decode: impl FnOnce(&[u8]) -> std::result::Result<T, DecodeError>,
    ) -> Result<Option<T>> {
        let bytes = self.get(name).await?;
        bytes
            .map(|bytes| decode(&bytes).map_err(failed("read", &self.location.join(name))))
            .transpose()
    }

    /// A range of an object, or `None` if the object is missing, too short or not of this version.
    ///
    /// A request that takes far longer than it should is made again, and the first answer wins.
    pub async fn get_range(
        &self,
        name: &str,
        range: Range<u64>,
        version: Option<&str>,
    ) -> Result<Option<Bytes>> {
        let (path, len) = (self.path(name)?, range.end - range.start);
        let request = || async {
            let options = GetOptions {
                range: Some(range.clone().into()),
                if_match: version.map(String::from),
                ..GetOptions::default()
            };
            self.objects.get_opts(&path, options).await?.bytes().await
        };
        let hedge = async {
            tokio::time::sleep(Duration::from_secs(2) + Duration::from_micros(len / 4)).await;
            request().await
        };
        let result = tokio::select! {
            result = request() => result,
            result = hedge, if self.cloud.is_some() => result,
        };
        match result {
            Ok(bytes) => Ok(Some(bytes).filter(|bytes| bytes.len() as u64 == len)),
            Err(Error::Precondition { .. }) => Ok(None),
            // A range that starts past the end has no error of its own.
            Err(Error::Generic { .. })
                if self.head(name).await?.is_none_or(|object| object.size < range.end) =>
            {
                Ok(None)
            }
            result => self.optional("read", name, result),
        }
    }

    /// Writes an object, which appears whole or not at all. A `durable` one survives a power cut.
    pub async fn put(
        &self,
        name: &str,
        contents: impl Into<PutPayload>,
        durable: bool,
    ) -> Result<()> {
        let objects = if durable { &self.durable } else { &self.objects };
        self.check("write", name, objects.put(&self.path(name)?, contents.into()).await).map(drop)
    }

    /// Writes an object unless it exists, and says whether it now has these contents, which must be
    /// unique. A request can land and report an error, so only reading back can tell.
    pub async fn create(&self, name: &str, contents: Vec<u8>, durable: bool) -> Result<bool> {
        let (objects, contents) =
            (if durable { &self.durable } else { &self.objects }, Bytes::from(contents));
        let mut tries = 0;
        loop {
            let Err(error) = objects
                .put_opts(&self.path(name)?, contents.clone().into(), PutMode::Create.into())
                .await
            else {
                return Ok(true);
            };
            tries += 1;
            match self.get(name).await {
                Ok(Some(found)) => return Ok(found == contents),
                Ok(None) if tries < 3 => {}
                _ => return self.check("write", name, Err(error)),
            }
        }
    }

    /// Every object below `prefix`, in the order of their names. Stops after `most`.
    pub async fn list_some(&self, prefix: &str, most: usize) -> Result<Vec<Object>> {
        let listing = self
            .objects
            .list(Some(&self.path(prefix)?))
            .take(most)
            .map_ok(|meta| self.describe(meta));
        let mut objects: Vec<Object> = self.check("list", prefix, listing.try_collect().await)?;
        objects.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(objects)
    }

    /// Every object below `prefix`, in the order of their names.
    pub async fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        self.list_some(prefix, usize::MAX).await
    }

    /// Deletes objects, some of which may not exist.
    pub async fn delete<S: AsRef<str>>(&self, names: &[S]) -> Result<()> {
        let paths =
            names.iter().map(|name| self.path(name.as_ref())).collect::<Result<Vec<_>>>()?;
        let mut results = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(result) = results.next().await {
            self.optional("delete from", "", result)?;
        }
        Ok(())
    }

    /// Deletes all that is below `prefix`.
    pub async fn delete_all(&self, prefix: &str) -> Result<()> {
        let location = self.location.join(prefix);
        let Location::Local(path) = location.clone() else {
            return self
                .delete(&Vec::from_iter(
                    self.list(prefix).await?.into_iter().map(|object| object.name),
                ))
                .await;
        };
        // This also takes what an interrupted write has left, which a listing does not show.
        match blocking(move || std::fs::remove_dir_all(path)).await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(failed("delete", &location)(error))
            }
            _ => Ok(()),
        }
    }
}
