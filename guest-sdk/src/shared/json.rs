//! A way through the compact encoding for types that need a self-describing one.

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

/// Carries a value as JSON text, for types that use `flatten`, `untagged`, `skip_serializing_if`
/// or `serde_json::Value`. In formats that describe themselves it is transparent.
///
/// ```
/// # use wasmgrid_sdk::prelude::*;
/// # let job = wasmgrid_sdk::testing::job();
/// let values = job.range(0..2).map(|n| Json(serde_json::json!({ "n": n })));
/// assert_eq!(values.collect()[1]["n"], 1);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Json<T>(pub T);

impl<T> std::ops::Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return self.0.serialize(serializer);
        }
        let text = serde_json::to_string(&self.0).map_err(ser::Error::custom)?;
        serializer.serialize_newtype_struct(wasmgrid_core::shape::JSON, &text)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "wasmgrid::Json")]
        struct Text(String);

        if deserializer.is_human_readable() {
            return T::deserialize(deserializer).map(Self);
        }
        let Text(text) = Text::deserialize(deserializer)?;
        serde_json::from_str(&text).map(Self).map_err(de::Error::custom)
    }
}
