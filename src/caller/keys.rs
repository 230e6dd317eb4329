//! A backend's cache of opaque keys. A key never changes, so it can be kept as long as the route is.

use super::requests;
use crate::allocator::keys;
use crate::allocator::record::Versions;
use crate::logic::codes::opaque::Cipher;
use crate::logic::error::{Error, Result};
use crate::logic::fleet::protocol::{Reply, Request};
use crate::pg::local::Local;
use crate::pg::text;
use crate::shared::parts::shared;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

struct Cached {
    versions: Versions,
    cipher: Rc<Cipher>,
}

/// By the name's bytes in the database's encoding.
static CIPHERS: Local<RefCell<BTreeMap<Vec<u8>, Cached>>> = Local::new(RefCell::new(BTreeMap::new()));

pub fn cipher(raw_name: &[u8]) -> Result<Rc<Cipher>> {
    let versions = Versions::now(shared()?);
    if let Some(cached) = CIPHERS.borrow().get(raw_name).filter(|cached| cached.versions == versions) {
        return Ok(cached.cipher.clone());
    }
    let name = text::name("name", raw_name)?;
    let Reply::Key(key) = requests::submit(Request::Key { name })? else { unreachable!("a key or an error") };
    // A key from before the database joined must not be replaced without a word.
    if keys::find(&name)?.is_some_and(|own| own != key) {
        return Err(Error::KeyConflict(name.to_string()));
    }
    let cipher = Rc::new(Cipher::new(&key)?);
    CIPHERS.borrow_mut().insert(raw_name.into(), Cached { versions, cipher: cipher.clone() });
    Ok(cipher)
}
