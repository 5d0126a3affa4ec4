//! Tokens: the root one, and named ones whose hashes are in the store.

use super::{Principal, Role};
use crate::encoding;
use crate::ids::random_hex;
use crate::machine;
use crate::storage::{StorageError, Store};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::path::PathBuf;

const PATH: &str = "access/tokens.json";
const VERSION: u16 = 1;
const PIN_MARK: &str = ".pin.";

/// Why a token cannot be made, used or revoked.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum TokenError {
    #[error("there is no token: set WASMGRID_TOKEN to the coordinator's")]
    Absent,
    #[error("a token must be at least 16 printable ASCII characters, with no spaces")]
    Malformed,
    #[error("cannot keep the token in {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("a token's name must be up to 64 letters, digits, `-` and `_`")]
    BadName,
    #[error("the name `{0}` is, or has been, that of another token")]
    NameTaken(String),
    #[error("there is no token named `{0}`")]
    Unknown(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// A secret, perhaps followed by the hash of the coordinator's public key.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Takes a token as a user gives it.
    pub fn parse(text: &str) -> Result<Self, TokenError> {
        let text = text.trim();
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Ok(Self(text.into()))
        } else {
            Err(TokenError::Malformed)
        }
    }

    /// Where a coordinator keeps the token that it made.
    pub fn file() -> PathBuf {
        machine::config_directory().join("token")
    }

    /// `WASMGRID_TOKEN`, or else the token that a coordinator made on this machine.
    pub fn find() -> Result<Self, TokenError> {
        let set = std::env::var("WASMGRID_TOKEN").ok().filter(|text| !text.is_empty());
        Self::parse(
            &set.or_else(|| std::fs::read_to_string(Self::file()).ok())
                .ok_or(TokenError::Absent)?,
        )
    }

    /// A new secret.
    pub fn generate() -> Self {
        Self(random_hex::<24>())
    }

    /// The coordinator's root token, and whether it has just been made.
    pub fn find_or_create() -> Result<(Self, bool), TokenError> {
        match Self::find() {
            Ok(token) if token.secret().len() < 16 => Err(TokenError::Malformed),
            Err(TokenError::Absent) => {
                let token = Self::generate();
                let save = || {
                    // A temporary file is readable only by its owner.
                    let mut file = tempfile::NamedTempFile::new_in(machine::create_private(
                        &machine::config_directory(),
                    )?)?;
                    writeln!(file, "{}", token.0).and_then(|()| file.as_file().sync_all())?;
                    file.persist_noclobber(Self::file()).map_err(io::Error::from)
                };
                save()
                    .map(|_| (token.clone(), true))
                    .map_err(|error| TokenError::File(Self::file(), error))
            }
            found => Ok((found?, false)),
        }
    }

    /// What is sent to the coordinator.
    pub fn secret(&self) -> &str {
        self.0.split_once(PIN_MARK).map_or(&self.0, |(secret, _)| secret)
    }

    pub(super) fn pin(&self) -> Option<&str> {
        self.0.split_once(PIN_MARK).map(|(_, pin)| pin)
    }

    fn hash(&self) -> blake3::Hash {
        blake3::hash(self.secret().as_bytes())
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    principal: Principal,
    /// `None` once it is revoked. The name stays taken, because it owns jobs.
    hash: Option<String>,
}

/// The tokens that a coordinator accepts.
pub struct Tokens {
    store: Store,
    root: Token,
    pin: Option<String>,
    entries: RwLock<Vec<Entry>>,
    changing: tokio::sync::Mutex<()>,
}

impl Tokens {
    /// Accepts `root` alone.
    pub fn only(store: &Store, root: Token) -> Self {
        Self {
            store: store.clone(),
            root,
            pin: None,
            entries: RwLock::default(),
            changing: Default::default(),
        }
    }

    /// Loads the named tokens. New ones will carry `pin`.
    pub async fn load(
        store: &Store,
        root: Token,
        pin: Option<String>,
    ) -> Result<Self, StorageError> {
        let entries = store
            .get_with(PATH, |bytes| encoding::from_versioned_json(VERSION, bytes))
            .await?
            .unwrap_or_default();
        Ok(Self { pin, entries: RwLock::new(entries), ..Self::only(store, root) })
    }

    /// Who bears this token. Hashes are compared, in constant time.
    pub fn identify(&self, token: &str) -> Option<Principal> {
        let hash = Token::parse(token).ok()?.hash();
        let is_it = |entry: &&Entry| {
            entry
                .hash
                .as_ref()
                .is_some_and(|known| blake3::Hash::from_hex(known).is_ok_and(|known| known == hash))
        };
        (hash == self.root.hash())
            .then(Principal::root)
            .or_else(|| Some(self.entries.read().iter().find(is_it)?.principal.clone()))
    }

    /// The named tokens that are valid.
    pub fn list(&self) -> Vec<Principal> {
        self.entries
            .read()
            .iter()
            .filter(|entry| entry.hash.is_some())
            .map(|entry| entry.principal.clone())
            .collect()
    }

    async fn change(
        &self,
        edit: impl FnOnce(&mut Vec<Entry>) -> Result<(), TokenError>,
    ) -> Result<(), TokenError> {
        let _changing = self.changing.lock().await;
        let mut entries = self.entries.read().clone();
        edit(&mut entries)?;
        self.store.put(PATH, encoding::to_versioned_json(VERSION, &entries), true).await?;
        *self.entries.write() = entries;
        Ok(())
    }

    /// Makes a token. Its text cannot be had again.
    pub async fn create(&self, name: String, role: Role) -> Result<String, TokenError> {
        if !(1..=64).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(TokenError::BadName);
        }
        let token = Token::generate();
        let add = |entries: &mut Vec<Entry>| {
            if name == Principal::ROOT || entries.iter().any(|entry| entry.principal.name == name) {
                return Err(TokenError::NameTaken(name));
            }
            entries.push(Entry {
                principal: Principal { name, role },
                hash: Some(token.hash().to_string()),
            });
            Ok(())
        };
        self.change(add).await?;
        Ok(self.pin.iter().fold(token.0, |secret, pin| secret + PIN_MARK + pin))
    }

    /// Makes a token worthless.
    pub async fn revoke(&self, name: &str) -> Result<(), TokenError> {
        let revoke = |entries: &mut Vec<Entry>| {
            let entry = entries.iter_mut().find(|entry| entry.principal.name == name);
            entry
                .and_then(|entry| entry.hash.take())
                .map(drop)
                .ok_or_else(|| TokenError::Unknown(name.into()))
        };
        self.change(revoke).await
    }
}
