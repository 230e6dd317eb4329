//! Text crosses here between the database's encoding and UTF-8, in which idgen works.

use crate::logic::error::{Error, Result};
use crate::logic::name::{self, Name};
use pgrx::callconv::{BoxRet, FcInfo};
use pgrx::pg_sys;
use std::ffi::{CStr, c_char, c_int};

const UTF8: c_int = pg_sys::pg_enc::PG_UTF8 as c_int;

pub fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&convert(bytes, pg_sys::pg_server_to_any)).into_owned()
}

/// Refuses empty or overlong input before converting it.
pub fn decode_at_most(what: &'static str, bytes: &[u8], max: usize) -> Result<String> {
    let check = |length| if (1..=max).contains(&length) { Ok(()) } else { Err(Error::Length { what, length, max }) };
    check(bytes.len())?;
    let text = decode(bytes);
    check(text.len()).map(|()| text)
}

pub fn name(what: &'static str, bytes: &[u8]) -> Result<Name> {
    decode_at_most(what, bytes, name::MAX_BYTES).map(|text| name::clip(&text))
}

pub fn encode(text: &str) -> Vec<u8> {
    convert(text.as_bytes(), pg_sys::pg_any_to_server)
}

/// pgrx can only report UTF-8, so other databases get escapes.
pub fn readable(message: String) -> String {
    if database_is_utf8() { message } else { escape(&message) }
}

/// ASCII, with PostgreSQL's Unicode escapes.
pub fn escape(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii() { c.to_string() } else { format!("\\+{:06X}", u32::from(c)) }).collect()
}

/// Whether the database's encoding has every character of `text`.
pub fn is_encodable(text: &str) -> bool {
    // SAFETY: the output has room for the longest conversion and its NUL. With `noError`, the
    // conversion stops at a character that it lacks, and says how far it got.
    unsafe {
        let encoding = pg_sys::GetDatabaseEncoding();
        if text.is_ascii() || [UTF8, pg_sys::pg_enc::PG_SQL_ASCII as c_int].contains(&encoding) {
            return true;
        }
        let (mut input, mut output) = (text.as_bytes().to_vec(), vec![0u8; 4 * text.len() + 1]);
        let (from, to, room) = (input.as_mut_ptr(), output.as_mut_ptr(), output.len() as c_int);
        let conversion = pg_sys::FindDefaultConversionProc(UTF8, encoding);
        conversion != pg_sys::Oid::INVALID
            && pg_sys::pg_do_encoding_conversion_buf(
                conversion,
                UTF8,
                encoding,
                from,
                text.len() as c_int,
                to,
                room,
                true,
            ) as usize
                == text.len()
    }
}

fn database_is_utf8() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::GetDatabaseEncoding() == UTF8 }
}

fn convert(bytes: &[u8], conversion: unsafe fn(*const c_char, c_int, c_int) -> *mut c_char) -> Vec<u8> {
    // SAFETY: both conversions read `len` bytes, and return their input or a new C string.
    unsafe {
        let converted = conversion(bytes.as_ptr().cast(), bytes.len() as c_int, UTF8);
        if std::ptr::eq(converted.cast(), bytes.as_ptr()) {
            return bytes.to_vec();
        }
        let copy = CStr::from_ptr(converted).to_bytes().to_vec();
        pg_sys::pfree(converted.cast());
        copy
    }
}

/// ASCII is the same in every encoding, and quicker to check than UTF-8.
#[inline]
pub fn ascii(bytes: &[u8]) -> Option<&str> {
    // SAFETY: ASCII is UTF-8.
    bytes.is_ascii().then(|| unsafe { str::from_utf8_unchecked(bytes) })
}

/// As an SQL literal.
pub fn literal(text: &str) -> String {
    let text = std::ffi::CString::new(encode(text)).expect("text holds no NUL");
    // SAFETY: takes a C string, and returns one.
    decode(unsafe { std::ffi::CStr::from_ptr(pg_sys::quote_literal_cstr(text.as_ptr())) }.to_bytes())
}

/// A result in the database's encoding. pgrx's own strings are always UTF-8.
pub struct Text(pub String);

/// The same for a column of the type `name`.
pub struct Identifier(pub String);

pgrx::impl_sql_translatable!(Text, "text");
pgrx::impl_sql_translatable!(Identifier, "name");

impl pgrx::IntoDatum for Text {
    fn into_datum(self) -> Option<pg_sys::Datum> {
        encode(&self.0).into_datum()
    }

    fn type_oid() -> pg_sys::Oid {
        pg_sys::TEXTOID
    }
}

impl pgrx::IntoDatum for Identifier {
    fn into_datum(self) -> Option<pg_sys::Datum> {
        let name = std::ffi::CString::new(encode(&self.0)).ok()?;
        // SAFETY: `namein` takes a C string.
        unsafe { pgrx::direct_function_call_as_datum(pg_sys::namein, &[Some(name.as_ptr().into())]) }
    }

    fn type_oid() -> pg_sys::Oid {
        pg_sys::NAMEOID
    }
}

// SAFETY: it returns a datum of the type that it names.
unsafe impl BoxRet for Text {
    unsafe fn box_into<'call>(self, call: &mut FcInfo<'call>) -> pgrx::datum::Datum<'call> {
        // SAFETY: as above.
        unsafe { call.return_raw_datum(pgrx::IntoDatum::into_datum(self).expect("not null")) }
    }
}

// SAFETY: it returns a datum of the type that it names.
unsafe impl BoxRet for Identifier {
    unsafe fn box_into<'call>(self, call: &mut FcInfo<'call>) -> pgrx::datum::Datum<'call> {
        // SAFETY: as above.
        unsafe { call.return_raw_datum(pgrx::IntoDatum::into_datum(self).expect("not null")) }
    }
}
