//! Records made only of numbers, written at their full width.
//!
//! Postcard's variable-length integers cost a branch for each byte, which is most of the time that
//! a numeric job spends on a shuffle or a cache. This layout is for data that never leaves the
//! component that wrote it: numbers in little-endian order, and a `u32` before each sequence.

use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};
use serde::ser::{self, Impossible, Serialize};

/// A value that is not made only of numbers, or bytes that end too soon.
#[derive(Debug, thiserror::Error)]
#[error("it is not the plain numbers that its type asks for")]
pub(crate) struct NotRaw;

impl ser::Error for NotRaw {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

impl de::Error for NotRaw {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

/// Whether `T` is numbers, in tuples, structs and sequences. The answer depends on the type alone.
#[inline]
pub(crate) fn is_raw<T: DeserializeOwned>() -> bool {
    T::deserialize(&mut Reader::<true>(&[0; 8])).is_ok()
}

#[inline(always)]
pub(crate) fn write<T: Serialize>(bytes: &mut Vec<u8>, record: &T) -> Result<(), NotRaw> {
    record.serialize(&mut Writer(bytes))
}

#[inline(always)]
pub(crate) fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), NotRaw> {
    let mut reader = Reader::<false>(bytes);
    Ok((T::deserialize(&mut reader)?, reader.0))
}

struct Writer<'a>(&'a mut Vec<u8>);

/// With `PROBE` it makes up a value, with one item in each sequence, and its bytes only bound how
/// deeply those nest.
struct Reader<'a, const PROBE: bool>(&'a [u8]);

type Name = &'static str;
type Step = Result<(), NotRaw>;

macro_rules! numbers {
    ($($type:ty: $serialize:ident, $deserialize:ident, $visit:ident;)*) => {
        macro_rules! serialize_numbers {
            () => {$(
                #[inline(always)]
                fn $serialize(self, number: $type) -> Step {
                    self.0.extend_from_slice(&number.to_le_bytes());
                    Ok(())
                }
            )*};
        }
        macro_rules! deserialize_numbers {
            () => {$(
                #[inline(always)]
                fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, NotRaw> {
                    visitor.$visit(if PROBE { 1 as $type } else { <$type>::from_le_bytes(self.take()?) })
                }
            )*};
        }
    };
}

numbers! {
    u8: serialize_u8, deserialize_u8, visit_u8;
    u16: serialize_u16, deserialize_u16, visit_u16;
    u32: serialize_u32, deserialize_u32, visit_u32;
    u64: serialize_u64, deserialize_u64, visit_u64;
    i8: serialize_i8, deserialize_i8, visit_i8;
    i16: serialize_i16, deserialize_i16, visit_i16;
    i32: serialize_i32, deserialize_i32, visit_i32;
    i64: serialize_i64, deserialize_i64, visit_i64;
    f32: serialize_f32, deserialize_f32, visit_f32;
    f64: serialize_f64, deserialize_f64, visit_f64;
}

macro_rules! refuse {
    ($($method:ident$(<$generic:ident>)?($($type:ty),*) -> $output:ty;)*) => {$(
        fn $method$(<$generic: Serialize + ?Sized>)?(self, $(_: $type),*) -> Result<$output, NotRaw> {
            Err(NotRaw)
        }
    )*};
}

impl ser::Serializer for &mut Writer<'_> {
    type Ok = ();
    type Error = NotRaw;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeStruct = Self;
    type SerializeMap = Impossible<(), NotRaw>;
    type SerializeTupleVariant = Impossible<(), NotRaw>;
    type SerializeStructVariant = Impossible<(), NotRaw>;

    serialize_numbers!();

    refuse! {
        serialize_bool(bool) -> ();
        serialize_char(char) -> ();
        serialize_str(&str) -> ();
        serialize_bytes(&[u8]) -> ();
        serialize_none() -> ();
        serialize_some<T>(&T) -> ();
        serialize_unit_struct(Name) -> ();
        serialize_unit_variant(Name, u32, Name) -> ();
        serialize_newtype_variant<T>(Name, u32, Name, &T) -> ();
        serialize_map(Option<usize>) -> Self::SerializeMap;
        serialize_tuple_variant(Name, u32, Name, usize) -> Self::SerializeTupleVariant;
        serialize_struct_variant(Name, u32, Name, usize) -> Self::SerializeStructVariant;
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline(always)]
    fn serialize_unit(self) -> Step {
        Ok(())
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Step {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self, NotRaw> {
        self.serialize_u32(len.and_then(|len| len.try_into().ok()).ok_or(NotRaw)?)?;
        Ok(self)
    }

    #[inline(always)]
    fn serialize_tuple(self, _: usize) -> Result<Self, NotRaw> {
        Ok(self)
    }

    #[inline(always)]
    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Self, NotRaw> {
        Ok(self)
    }

    #[inline(always)]
    fn serialize_struct(self, _: Name, _: usize) -> Result<Self, NotRaw> {
        Ok(self)
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ty)?)),*) => {$(
        impl ser::$trait for &mut Writer<'_> {
            type Ok = ();
            type Error = NotRaw;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Step {
                value.serialize(&mut **self)
            }

            #[inline(always)]
            fn end(self) -> Step {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element(),
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeStruct::serialize_field(Name)
}

impl<const PROBE: bool> Reader<'_, PROBE> {
    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Result<[u8; N], NotRaw> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(NotRaw)?;
        self.0 = rest;
        Ok(*taken)
    }

    #[inline(always)]
    fn items<'de, V: Visitor<'de>>(&mut self, left: usize, visitor: V) -> Result<V::Value, NotRaw> {
        // By value: serde's forwarding of a reference to it is not inlined.
        visitor.visit_seq(Items { reader: self, left })
    }
}

impl<'de, const PROBE: bool> de::Deserializer<'de> for &mut Reader<'_, PROBE> {
    type Error = NotRaw;

    deserialize_numbers!();

    serde::forward_to_deserialize_any! {
        bool char str string bytes byte_buf option unit_struct map enum identifier ignored_any
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, NotRaw> {
        Err(NotRaw)
    }

    #[inline(always)]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, NotRaw> {
        visitor.visit_unit()
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, NotRaw> {
        visitor.visit_newtype_struct(self)
    }

    #[inline(always)]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, NotRaw> {
        if PROBE {
            return Reader::<PROBE>(self.0.get(1..).ok_or(NotRaw)?).items(1, visitor);
        }
        let len = u32::from_le_bytes(self.take()?);
        self.items(len as usize, visitor)
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, NotRaw> {
        self.items(len, visitor)
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: Name,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, NotRaw> {
        self.items(len, visitor)
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: Name,
        fields: &[Name],
        visitor: V,
    ) -> Result<V::Value, NotRaw> {
        self.items(fields.len(), visitor)
    }
}

struct Items<'r, 'a, const PROBE: bool> {
    reader: &'r mut Reader<'a, PROBE>,
    left: usize,
}

impl<'de, const PROBE: bool> de::SeqAccess<'de> for Items<'_, '_, PROBE> {
    type Error = NotRaw;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, NotRaw> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    #[inline(always)]
    fn next_element<T: de::Deserialize<'de>>(&mut self) -> Result<Option<T>, NotRaw> {
        self.next_element_seed(std::marker::PhantomData)
    }

    #[inline(always)]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left.min(self.reader.0.len()))
    }
}
