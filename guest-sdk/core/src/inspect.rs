//! What can be learnt about a record from its `Serialize` alone: roughly how much memory it owns,
//! how it begins, and whether it leaves out a field.
//!
//! Asking the allocator would be more exact, but its answers depend on what the instance ran
//! before, and spill points must not.

use crate::{Blob, Str};
use serde::ser::{self, Serialize, Serializer};
use std::any::Any;

/// An estimate of the heap memory that `value` owns.
#[inline(always)]
pub fn heap_size<T: Serialize + 'static>(value: &T) -> usize {
    if !std::mem::needs_drop::<T>() {
        return 0;
    }
    let any: &dyn Any = value;
    if let Some(blob) = any.downcast_ref::<Blob>().or(any.downcast_ref::<Str>().map(|text| &text.0))
    {
        return blob.heap_size();
    }
    let mut walk = Walk(Size(0));
    // A value that cannot be encoded is reported when it has to be.
    let _ = value.serialize(&mut walk);
    walk.0.0
}

/// The first eight bytes of an encoding that orders values as a derived `Ord` does. A hand-written
/// `Ord` can disagree, so this is a hint that must be checked.
#[inline]
pub fn order_prefix<T: Serialize + ?Sized>(value: &T) -> u64 {
    let mut walk = Walk(Prefix { bits: 0, used: 0 });
    let _ = value.serialize(&mut walk);
    walk.0.bits
}

/// The field that `skip_serializing_if` leaves out of `value`, if any. For a type without that
/// attribute this compiles to nothing.
#[inline(always)]
pub fn skipped_field<T: Serialize + ?Sized>(value: &T) -> Option<&'static str> {
    match value.serialize(&mut Walk(Skips)) {
        Err(Stop::Skipped(field)) => Some(field),
        _ => None,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the walk ended early")]
enum Stop {
    Enough,
    Skipped(&'static str),
}

impl ser::Error for Stop {
    fn custom<T>(_: T) -> Self {
        Self::Enough
    }
}

type Step = Result<(), Stop>;

/// Is shown the leaves of a value, in order.
trait Leaves {
    /// A number of `bytes` bytes, transformed so that its bits sort as it does.
    fn number(&mut self, ordered: u64, bytes: u32) -> Step;
    fn bytes(&mut self, bytes: &[u8]) -> Step;
    /// The start of a sequence or a map.
    fn collection(&mut self, len: usize, is_map: bool) -> Step;
    fn skipped(&mut self, _field: &'static str) -> Step {
        Ok(())
    }
}

struct Size(usize);

impl Leaves for Size {
    #[inline(always)]
    fn number(&mut self, _: u64, bytes: u32) -> Step {
        self.0 += bytes as usize;
        Ok(())
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) -> Step {
        self.0 += bytes.len() + 24;
        Ok(())
    }

    #[inline(always)]
    fn collection(&mut self, len: usize, is_map: bool) -> Step {
        self.0 += 32 + len * if is_map { 24 } else { 2 };
        Ok(())
    }
}

struct Prefix {
    bits: u64,
    used: u32,
}

impl Leaves for Prefix {
    #[inline(always)]
    fn number(&mut self, ordered: u64, bytes: u32) -> Step {
        self.bits |= (ordered << (64 - 8 * bytes)).checked_shr(self.used).unwrap_or(0);
        self.used += 8 * bytes;
        if self.used < 64 { Ok(()) } else { Err(Stop::Enough) }
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) -> Step {
        let head = match bytes.first_chunk() {
            Some(head) => u64::from_le_bytes(*head),
            None => crate::simd::short_word(bytes),
        };
        self.number(head.swap_bytes(), 8)
    }

    #[inline(always)]
    fn collection(&mut self, _: usize, _: bool) -> Step {
        Ok(())
    }
}

struct Skips;

impl Leaves for Skips {
    #[inline(always)]
    fn number(&mut self, _: u64, _: u32) -> Step {
        Ok(())
    }

    #[inline(always)]
    fn bytes(&mut self, _: &[u8]) -> Step {
        Ok(())
    }

    #[inline(always)]
    fn collection(&mut self, _: usize, _: bool) -> Step {
        Ok(())
    }

    fn skipped(&mut self, field: &'static str) -> Step {
        Err(Stop::Skipped(field))
    }
}

struct Walk<L>(L);

macro_rules! numbers {
    ($($method:ident($value:ident: $type:ty) => $ordered:expr, $bytes:expr;)*) => {$(
        #[inline(always)]
        fn $method(self, $value: $type) -> Step {
            self.0.number($ordered as u64, $bytes)
        }
    )*};
}

/// The methods that open a compound value, with the enum variant among their arguments if any.
macro_rules! openers {
    ($($method:ident($($argument:tt: $type:ty),*) $(=> $variant:ident)?;)*) => {$(
        #[inline(always)]
        fn $method(self, $($argument: $type),*) -> Result<Self, Stop> {
            $(self.0.number($variant.into(), 1)?;)?
            Ok(self)
        }
    )*};
}

type Name = &'static str;

impl<L: Leaves> Serializer for &mut Walk<L> {
    type Ok = ();
    type Error = Stop;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers! {
        serialize_bool(v: bool) => v, 1;
        serialize_u8(v: u8) => v, 1;
        serialize_u16(v: u16) => v, 2;
        serialize_u32(v: u32) => v, 4;
        serialize_u64(v: u64) => v, 8;
        serialize_u128(v: u128) => (v >> 64), 8;
        serialize_i8(v: i8) => (v ^ i8::MIN), 1;
        serialize_i16(v: i16) => (v ^ i16::MIN), 2;
        serialize_i32(v: i32) => (v ^ i32::MIN), 4;
        serialize_i64(v: i64) => (v ^ i64::MIN), 8;
        serialize_i128(v: i128) => ((v ^ i128::MIN) >> 64), 8;
        serialize_f32(v: f32) => (v.to_bits() as i32 ^ (v.to_bits() as i32 >> 31 | i32::MIN)), 4;
        serialize_f64(v: f64) => (v.to_bits() as i64 ^ (v.to_bits() as i64 >> 63 | i64::MIN)), 8;
        serialize_char(v: char) => v, 4;
    }

    openers! {
        serialize_tuple(_: usize);
        serialize_tuple_struct(_: Name, _: usize);
        serialize_struct(_: Name, _: usize);
        serialize_tuple_variant(_: Name, variant: u32, _: Name, _: usize) => variant;
        serialize_struct_variant(_: Name, variant: u32, _: Name, _: usize) => variant;
    }

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Step {
        self.0.bytes(text.as_bytes())
    }

    #[inline(always)]
    fn serialize_bytes(self, bytes: &[u8]) -> Step {
        self.0.bytes(bytes)
    }

    #[inline(always)]
    fn serialize_none(self) -> Step {
        self.0.number(0, 1)
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Step {
        self.0.number(1, 1)?;
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_unit(self) -> Step {
        Ok(())
    }

    #[inline(always)]
    fn serialize_unit_struct(self, _: Name) -> Step {
        Ok(())
    }

    #[inline(always)]
    fn serialize_unit_variant(self, _: Name, variant: u32, _: Name) -> Step {
        self.0.number(variant.into(), 1)
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Step {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        variant: u32,
        _: Name,
        value: &T,
    ) -> Step {
        self.0.number(variant.into(), 1)?;
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self, Stop> {
        self.0.collection(len.unwrap_or(0), false)?;
        Ok(self)
    }

    #[inline(always)]
    fn serialize_map(self, len: Option<usize>) -> Result<Self, Stop> {
        self.0.collection(len.unwrap_or(0), true)?;
        Ok(self)
    }
}

macro_rules! compounds {
    ($($trait:ident { $($method:ident($($name:ty)?)),* $(; $skip:ident)? })*) => {$(
        impl<L: Leaves> ser::$trait for &mut Walk<L> {
            type Ok = ();
            type Error = Stop;

            $(#[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Step {
                value.serialize(&mut **self)
            })*

            $(fn $skip(&mut self, field: Name) -> Step {
                self.0.skipped(field)
            })?

            #[inline(always)]
            fn end(self) -> Step {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(Name); skip_field }
    SerializeStructVariant { serialize_field(Name); skip_field }
}
