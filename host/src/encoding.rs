//! Values as bytes: plain postcard for messages, and a versioned, checksummed envelope for
//! everything that is stored.

use serde::{Serialize, de::DeserializeOwned};

/// Bytes that are not the value that they should be.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// They are cut short, corrupt, or something else altogether.
    #[error("it is damaged")]
    Damaged,
    /// They are from a later release.
    #[error(
        "it has format version {found}, and this wasmgrid reads up to {known}: upgrade wasmgrid"
    )]
    TooNew {
        /// Their version.
        found: u16,
        /// Ours.
        known: u16,
    },
}

/// A message's bytes.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the host's types can be encoded")
}

/// The message that is exactly these bytes.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(DecodeError::Damaged),
    }
}

/// A value that is kept in files: four bytes of magic, a little-endian `u16` version, the value in
/// postcard, and a CRC-32 of all that.
///
/// Postcard is positional. Any change to the type, or to a type inside it, needs a new version, and
/// `unseal` must go on reading the old ones.
pub trait Sealed: Serialize + DeserializeOwned {
    /// Tells this kind of file from others.
    const MAGIC: [u8; 4];
    /// The version that is written.
    const VERSION: u16;

    /// The file's bytes.
    fn seal(&self) -> Vec<u8> {
        let head = [&Self::MAGIC[..], &Self::VERSION.to_le_bytes()].concat();
        let mut bytes = postcard::to_extend(self, head).expect("the host's types can be encoded");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// The value in a file's bytes.
    fn unseal(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (body, checksum) = bytes.split_last_chunk().ok_or(DecodeError::Damaged)?;
        let intact = crc32fast::hash(body) == u32::from_le_bytes(*checksum);
        let rest = body.strip_prefix(&Self::MAGIC).filter(|_| intact);
        let (version, value) =
            rest.and_then(<[u8]>::split_first_chunk).ok_or(DecodeError::Damaged)?;
        match u16::from_le_bytes(*version) {
            found if found > Self::VERSION => {
                Err(DecodeError::TooNew { found, known: Self::VERSION })
            }
            _ => decode(value),
        }
    }
}

/// Hashes a value's encoding, which, unlike its `Hash`, is the same in every build.
pub fn hash_into(hasher: &mut impl std::hash::Hasher, value: &impl Serialize) {
    struct Into<'a, H>(&'a mut H);

    impl<H: std::hash::Hasher> postcard::ser_flavors::Flavor for Into<'_, H> {
        type Output = ();

        fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
            self.0.write(bytes);
            Ok(())
        }

        fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
            self.try_extend(&[byte])
        }

        fn finalize(self) -> postcard::Result<()> {
            Ok(())
        }
    }

    postcard::serialize_with_flavor(value, Into(hasher)).expect("the host's types can be encoded");
}

#[derive(Serialize, serde::Deserialize)]
struct Versioned<T> {
    version: u16,
    contents: T,
}

/// A stored file that people may want to read.
pub fn to_versioned_json(version: u16, contents: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version, contents }).expect("the host's types can be JSON")
}

/// The contents of such a file, if its version is at most `known`.
pub fn from_versioned_json<T: DeserializeOwned>(
    known: u16,
    bytes: &[u8],
) -> Result<T, DecodeError> {
    match serde_json::from_slice::<Versioned<serde::de::IgnoredAny>>(bytes) {
        Ok(Versioned { version: found, .. }) if found > known => {
            Err(DecodeError::TooNew { found, known })
        }
        _ => serde_json::from_slice(bytes)
            .map(|file: Versioned<T>| file.contents)
            .map_err(|_| DecodeError::Damaged),
    }
}
