//! The names of things.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// A job's name, which is safe in a path and a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId(Arc<str>);

/// A name that is not of the form that it must have.
#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not {expected}")]
pub struct BadId {
    text: String,
    expected: &'static str,
}

impl JobId {
    /// A new id that starts like `name`.
    pub fn generate(name: &str) -> Self {
        let stem: String =
            name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(32).collect();
        Self(
            format!("{}-{}", if stem.is_empty() { "job" } else { &stem }, random_hex::<5>()).into(),
        )
    }
}

impl FromStr for JobId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let is_plain =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        match is_plain && (1..=64).contains(&text.len()) && !text.starts_with(['.', '-']) {
            true => Ok(Self(text.into())),
            false => Err(BadId {
                text: text.into(),
                expected: "an id of up to 64 letters, digits, `-`, `_` and `.`",
            }),
        }
    }
}

impl TryFrom<String> for JobId {
    type Error = BadId;

    fn try_from(text: String) -> Result<Self, BadId> {
        text.parse()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One connection of a worker. A worker that reconnects is a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub u32);

/// One try at a task or at running the driver. No two in a store's history are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId(pub u64);

/// A task as users see it: its stage's number and its own, as in `3.17`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    /// Counts from 1, in the order in which stages were first needed.
    pub stage: u32,
    /// Counts from 0.
    pub index: u32,
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.stage, self.index)
    }
}

impl FromStr for TaskId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let numbers = text.split_once('.').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
        let (stage, index) =
            numbers.ok_or_else(|| BadId { text: text.into(), expected: "a task such as 3.17" })?;
        Ok(Self { stage, index })
    }
}

/// A BLAKE3 hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The hash of some bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    /// The hash of a value's encoding.
    pub fn of_value(value: &impl Serialize) -> Self {
        Self::of(&crate::encoding::encode(value))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// `N` unguessable bytes in hexadecimal.
pub fn random_hex<const N: usize>() -> String {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has entropy");
    hex::encode(bytes)
}
