//! Rows whose columns are not known when the job is written.

use crate::Str;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::marker::PhantomData;

/// Named values in their file's order. `Row<Str>` suits CSV, and can cross a shuffle as it is; the
/// default holds any JSON value, and crosses one as `Json<Row>`.
///
/// ```
/// # use wasmgrid_sdk::{prelude::*, io::Row};
/// # let job = wasmgrid_sdk::testing::TestJob::new().input("b,a\n1,2\n").start();
/// let row = job.read_csv::<Row<Str>>(job.input(0)?)?.first().unwrap();
/// assert_eq!(row.get("a"), Some(&"2".into()));
/// # Ok::<(), wasmgrid_sdk::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row<V = serde_json::Value>(pub Vec<(Str, V)>);

impl<V> Row<V> {
    /// The value of a column.
    pub fn get(&self, name: &str) -> Option<&V> {
        self.0.iter().rfind(|(column, _)| column == name).map(|(_, value)| value)
    }

    /// As `get`, but quick if the column is at `index`, as it is when rows are alike.
    #[inline]
    pub(super) fn get_near(&self, index: usize, name: &str) -> Option<&V> {
        match self.0.get(index) {
            Some((column, value)) if column == name => Some(value),
            _ => self.get(name),
        }
    }
}

impl<V: Serialize> Serialize for Row<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Row<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Columns<V>(PhantomData<V>);

        impl<'de, V: Deserialize<'de>> Visitor<'de> for Columns<V> {
            type Value = Row<V>;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Row<V>, A::Error> {
                let mut columns = Vec::with_capacity(map.size_hint().unwrap_or(8).min(1024));
                while let Some(column) = map.next_entry()? {
                    columns.push(column);
                }
                Ok(Row(columns))
            }
        }

        deserializer.deserialize_map(Columns(PhantomData))
    }
}
