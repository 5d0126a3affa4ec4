//! The structure of a record type, as its `Deserialize` reveals it.
//!
//! A type is explored one path at a time: a deserializer steers `T::deserialize` down the path,
//! notes what is asked for at its end, and gives up. So a field that accepts only certain values,
//! such as a date, does not hide the fields after it.

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde::{Deserialize, Serialize};
use std::fmt;

/// How a type is laid out in the record encoding.
///
/// Its `Display` is stored with saved records and compared when they are read, so it must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the types of serde's data model")]
pub enum Shape {
    Bool,
    Int {
        signed: bool,
        bits: u8,
    },
    F32,
    F64,
    Char,
    Str,
    Bytes,
    /// Any value, as a string of JSON.
    Json,
    Option(Box<Shape>),
    List(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
    Tuple(Vec<Shape>),
    Struct(String, Vec<(String, Shape)>),
    Enum(String, Vec<(String, Shape)>),
    /// A type that holds itself, that has serde aliases, or that could not be explored.
    Opaque(String),
}

impl Shape {
    /// The shape of `T`. A newtype has the shape of its contents.
    pub fn of<T: DeserializeOwned>() -> Self {
        explore::<T>(&mut Vec::new(), &mut Vec::new())
    }

    /// Why this cannot be a column of a table, if it cannot.
    pub fn unsupported_column(&self) -> Option<String> {
        match self {
            Self::Option(inner) if !matches!(**inner, Self::Option(_)) => {
                inner.unsupported_column()
            }
            Self::List(inner) => inner.unsupported_column(),
            Self::Map(key, value) if !matches!(**key, Self::Option(_)) => {
                key.unsupported_column().or_else(|| value.unsupported_column())
            }
            Self::Struct(_, fields) if !fields.is_empty() => {
                fields.iter().find_map(|(name, field)| {
                    field.unsupported_column().map(|cause| format!("in `{name}`, {cause}"))
                })
            }
            Self::Enum(_, variants) if variants.iter().all(|(_, v)| *v == Self::Tuple(vec![])) => {
                None
            }
            Self::Int { bits: 8 | 16 | 32 | 64, .. } | Self::Bool | Self::F32 | Self::F64 => None,
            Self::Char | Self::Str | Self::Bytes | Self::Json => None,
            other => Some(format!("`{other}` has no column type: wrap it in `Json`")),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        use itertools::Itertools;
        match self {
            Self::Bool => f.write_str("bool"),
            Self::Int { signed, bits } => write!(f, "{}{bits}", if *signed { 'i' } else { 'u' }),
            Self::F32 => f.write_str("f32"),
            Self::F64 => f.write_str("f64"),
            Self::Char => f.write_str("char"),
            Self::Str => f.write_str("String"),
            Self::Bytes => f.write_str("Bytes"),
            Self::Json => f.write_str("Json"),
            Self::Option(inner) => write!(f, "Option<{inner}>"),
            Self::List(inner) => write!(f, "Vec<{inner}>"),
            Self::Map(key, value) => write!(f, "Map<{key}, {value}>"),
            Self::Tuple(items) => write!(f, "({})", items.iter().format(", ")),
            Self::Struct(name, members) | Self::Enum(name, members) => {
                let separator = if matches!(self, Self::Enum(..)) { " | " } else { ", " };
                let members = members.iter().map(|(name, shape)| format!("{name}: {shape}"));
                write!(f, "{name} {{ {} }}", members.format(separator))
            }
            Self::Opaque(name) => f.write_str(name),
        }
    }
}

/// The name of the newtype that marks a string as JSON.
pub const JSON: &str = "wasmgrid::Json";

type Name = &'static str;

/// What a type asked for at the end of a path. It travels up as an error.
#[derive(Debug, thiserror::Error)]
#[error("exploring ended")]
enum Found {
    Leaf(Shape),
    Newtype,
    Option,
    List,
    Map,
    Tuple(usize),
    /// With the name of the Rust type that builds it, which tells `A<u8>` from `A<A<u8>>`.
    Struct(Name, &'static [Name], Name),
    Enum(Name, &'static [Name], Name),
    Ignored,
    Refusal,
}

impl de::Error for Found {
    fn custom<T>(_: T) -> Self {
        Self::Refusal
    }
}

/// A step that names a struct's last field by number. Aliases are listed among the fields but
/// have no numbers, so a struct that ignores this one has aliases.
const LAST_BY_NUMBER: usize = usize::MAX;
const DEEPEST: usize = 64;

fn probe<T: DeserializeOwned>(path: &[usize]) -> Found {
    T::deserialize(Guide::Along(path)).err().unwrap_or(Found::Refusal)
}

fn explore<T: DeserializeOwned>(path: &mut Vec<usize>, enclosing: &mut Vec<Name>) -> Shape {
    let found = if path.len() < DEEPEST { probe::<T>(path) } else { Found::Refusal };
    let depth = enclosing.len();
    if let Found::Struct(name, _, id) | Found::Enum(name, _, id) = found {
        let has_aliases =
            || matches!(probe::<T>(&[path, &[LAST_BY_NUMBER][..]].concat()), Found::Ignored);
        if enclosing.contains(&id) || matches!(found, Found::Struct(..)) && has_aliases() {
            return Shape::Opaque(name.into());
        }
        enclosing.push(id);
    }
    let mut child = |index| {
        path.push(index);
        let shape = explore::<T>(path, enclosing);
        path.pop();
        shape
    };
    let mut members =
        |names: &[Name]| (0..names.len()).map(|i| (names[i].into(), child(i))).collect();
    let shape = match found {
        Found::Leaf(shape) => shape,
        Found::Struct(name, fields, _) => Shape::Struct(name.into(), members(fields)),
        Found::Enum(name, variants, _) => Shape::Enum(name.into(), members(variants)),
        Found::Newtype => child(0),
        Found::Option => Shape::Option(Box::new(child(0))),
        Found::List => Shape::List(Box::new(child(0))),
        Found::Map => Shape::Map(Box::new(child(0)), Box::new(child(1))),
        Found::Tuple(len) => Shape::Tuple((0..len).map(child).collect()),
        Found::Ignored | Found::Refusal => Shape::Opaque("_".into()),
    };
    enclosing.truncate(depth);
    shape
}

#[derive(Clone, Copy)]
enum Guide<'a> {
    Along(&'a [usize]),
    /// Makes up a value, to get past it to a later one, nesting at most this deep.
    Past(usize),
}

impl<'a> Guide<'a> {
    /// Goes into a compound value, or reports it as `found` if the path ends here.
    fn enter(self, found: Found) -> Result<Members<'a>, Found> {
        let (target, inner, room) = match self {
            Self::Along([step, rest @ ..]) => (Some(*step), Self::Along(rest), DEEPEST),
            Self::Past(room @ 1..) => (None, Self::Past(room - 1), room - 1),
            Self::Along([]) => return Err(found),
            Self::Past(0) => return Err(Found::Refusal),
        };
        Ok(Members { target, inner, room, next: 0, field: None })
    }

    fn leaf(self, shape: Shape) -> Result<(), Found> {
        if matches!(self, Self::Past(_)) { Ok(()) } else { Err(Found::Leaf(shape)) }
    }
}

/// The members of a compound value: made up until the target, which is followed.
struct Members<'a> {
    target: Option<usize>,
    inner: Guide<'a>,
    room: usize,
    next: usize,
    /// For a struct, the one field that is offered.
    field: Option<(Name, u64)>,
}

impl<'a> Members<'a> {
    fn next(&mut self) -> Guide<'a> {
        self.next += 1;
        if self.target == Some(self.next - 1) { self.inner } else { Guide::Past(self.room) }
    }
}

macro_rules! leaves {
    ($($method:ident => $shape:expr, $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
            self.leaf($shape)?;
            visitor.$visit($($value)?)
        }
    )*};
}

const fn int(signed: bool, bits: u8) -> Shape {
    Shape::Int { signed, bits }
}

impl<'de> de::Deserializer<'de> for Guide<'_> {
    type Error = Found;

    leaves! {
        deserialize_bool => Shape::Bool, visit_bool(false);
        deserialize_u8 => int(false, 8), visit_u8(1);
        deserialize_u16 => int(false, 16), visit_u16(1);
        deserialize_u32 => int(false, 32), visit_u32(1);
        deserialize_u64 => int(false, 64), visit_u64(1);
        deserialize_u128 => int(false, 128), visit_u128(1);
        deserialize_i8 => int(true, 8), visit_i8(1);
        deserialize_i16 => int(true, 16), visit_i16(1);
        deserialize_i32 => int(true, 32), visit_i32(1);
        deserialize_i64 => int(true, 64), visit_i64(1);
        deserialize_i128 => int(true, 128), visit_i128(1);
        deserialize_f32 => Shape::F32, visit_f32(0.0);
        deserialize_f64 => Shape::F64, visit_f64(0.0);
        deserialize_char => Shape::Char, visit_char('a');
        deserialize_str => Shape::Str, visit_str("");
        deserialize_string => Shape::Str, visit_str("");
        deserialize_identifier => Shape::Str, visit_str("");
        deserialize_byte_buf => Shape::Bytes, visit_borrowed_bytes(&[]);
        deserialize_unit => Shape::Tuple(Vec::new()), visit_unit();
        deserialize_any => Shape::Opaque("a free-form value".into()), visit_unit();
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        let is_text = std::any::type_name::<V::Value>() == std::any::type_name::<crate::Str>();
        self.leaf(if is_text { Shape::Str } else { Shape::Bytes })?;
        visitor.visit_borrowed_bytes(&[])
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Found> {
        Err(Found::Ignored)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, Found> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: Name,
        visitor: V,
    ) -> Result<V::Value, Found> {
        if name == JSON {
            self.leaf(Shape::Json)?;
            return visitor.visit_newtype_struct("null".into_deserializer());
        }
        visitor.visit_newtype_struct(self.enter(Found::Newtype)?.inner)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        match self {
            Self::Past(_) => visitor.visit_none(),
            Self::Along(_) => visitor.visit_some(self.enter(Found::Option)?.inner),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        match self {
            Self::Past(_) => {
                visitor.visit_seq(de::value::SeqDeserializer::new(std::iter::empty::<()>()))
            }
            Self::Along(_) => visitor.visit_seq(self.enter(Found::List)?),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_map(self.enter(Found::Map)?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Found> {
        visitor.visit_seq(self.enter(Found::Tuple(len))?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: Name,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Found> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: Name,
        fields: &'static [Name],
        visitor: V,
    ) -> Result<V::Value, Found> {
        let mut members = self.enter(Found::Struct(name, fields, std::any::type_name::<V>()))?;
        let Some(target) = members.target else { return visitor.visit_seq(members) };
        let last = fields.len().checked_sub(1).ok_or(Found::Refusal)?;
        members.field = Some((fields[target.min(last)], last as u64));
        visitor.visit_map(members)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        variants: &'static [Name],
        visitor: V,
    ) -> Result<V::Value, Found> {
        visitor.visit_enum(self.enter(Found::Enum(name, variants, std::any::type_name::<V>()))?)
    }
}

impl<'de> de::SeqAccess<'de> for Members<'_> {
    type Error = Found;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Found> {
        seed.deserialize(self.next()).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Members<'_> {
    type Error = Found;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Found> {
        match (self.target, self.field) {
            (None, _) => return Ok(None),
            (Some(LAST_BY_NUMBER), Some((_, last))) => seed.deserialize(last.into_deserializer()),
            (_, Some((name, _))) => seed.deserialize(name.into_deserializer()),
            (_, None) => seed.deserialize(self.next()),
        }
        .map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Found> {
        seed.deserialize(self.inner)
    }
}

impl<'de, 'a> de::EnumAccess<'de> for Members<'a> {
    type Error = Found;
    type Variant = Guide<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Guide<'a>), Found> {
        let index = self.target.unwrap_or(0) as u64;
        Ok((seed.deserialize(IntoDeserializer::<Found>::into_deserializer(index))?, self.inner))
    }
}

impl<'de> de::VariantAccess<'de> for Guide<'_> {
    type Error = Found;

    fn unit_variant(self) -> Result<(), Found> {
        self.leaf(Shape::Tuple(Vec::new()))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Found> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Found> {
        de::Deserializer::deserialize_tuple(self, len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [Name],
        visitor: V,
    ) -> Result<V::Value, Found> {
        de::Deserializer::deserialize_struct(self, "struct", fields, visitor)
    }
}
