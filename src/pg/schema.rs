//! Finds the extension's objects, and acts as their owner.

use super::cache;
use crate::logic::error::{Error, Result};
use pgrx::pg_sys::{self, Oid};
use std::ffi::{CStr, c_int};

pub const IDGEN: &CStr = c"idgen";

/// Sees the latest commit at any isolation level. The relation is then watched for changes.
pub fn relation(schema: &CStr, name: &CStr) -> Option<Oid> {
    // SAFETY: catalog lookups by C string, in a transaction.
    let oid = unsafe { pg_sys::get_relname_relid(name.as_ptr(), pg_sys::get_namespace_oid(schema.as_ptr(), true)) };
    (oid != Oid::INVALID).then_some(oid).inspect(|&oid| cache::watch(oid))
}

pub fn extension() -> Option<Oid> {
    // SAFETY: a catalog lookup by C string, in a transaction.
    Some(unsafe { pg_sys::get_extension_oid(IDGEN.as_ptr(), true) }).filter(|&oid| oid != Oid::INVALID)
}

/// Whether some extension's script is running.
pub fn is_in_script() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::creating_extension }
}

/// `idgen.segments`, which every release has.
pub fn segments() -> Result<Oid> {
    relation(IDGEN, c"segments").ok_or_else(|| Error::MissingObject("idgen.segments".into()))
}

/// The value of one of idgen's sequences, if it is set. Works on a standby.
pub fn sequence_value(name: &CStr) -> Result<Option<i64>> {
    let Some(sequence) = relation(IDGEN, name) else { return Ok(None) };
    // SAFETY: the function takes a regclass, and gives a bigint or null.
    as_owner(|| unsafe { pgrx::direct_function_call(pg_sys::pg_sequence_last_value, &[Some(sequence.into())]) })
}

/// Whether the user may read one of idgen's tables or views.
pub fn may_read(name: &CStr) -> bool {
    // SAFETY: a catalog lookup, in a transaction.
    relation(IDGEN, name).is_some_and(|relation| unsafe {
        let select = pg_sys::ACL_SELECT as pg_sys::AclMode;
        pg_sys::pg_class_aclcheck(relation, pg_sys::GetUserId(), select) == pg_sys::AclResult::ACLCHECK_OK
    })
}

/// One in the schema `idgen`.
pub(super) fn function(name: &CStr, arguments: &[Oid]) -> Option<Oid> {
    // SAFETY: a catalog lookup in a transaction, with the three keys of that cache.
    let function = unsafe {
        pg_sys::GetSysCacheOid(
            pg_sys::SysCacheIdentifier::PROCNAMEARGSNSP as c_int,
            pg_sys::Anum_pg_proc_oid as pg_sys::AttrNumber,
            name.as_ptr().into(),
            pg_sys::buildoidvector(arguments.as_ptr(), arguments.len() as c_int).into(),
            pg_sys::get_namespace_oid(IDGEN.as_ptr(), true).into(),
            pg_sys::Datum::null(),
        )
    };
    Some(function).filter(|&function| function != Oid::INVALID)
}

pub(super) fn may_execute(function: Oid) -> bool {
    use pgrx::IntoDatum;
    let arguments = [Some(function.into()), "EXECUTE".into_datum()];
    // SAFETY: the function takes an oid and text, and gives a boolean or, for an unknown oid, null.
    unsafe { pgrx::direct_function_call(pg_sys::has_function_privilege_id, &arguments) == Some(true) }
}

#[inline]
pub fn user() -> u32 {
    unsafe extern "C" {
        fn GetUserId() -> Oid;
    }
    // SAFETY: it returns a static, and so needs no guard.
    unsafe { GetUserId() }.to_u32()
}

/// None once the relation is dropped.
pub fn owner(relation: u32) -> Option<u32> {
    class(relation).map(|row| row.relowner.to_u32())
}

fn class(relation: u32) -> Option<pg_sys::FormData_pg_class> {
    // SAFETY: the tuple is a pg_class row, and is copied before it is released.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as c_int, Oid::from(relation).into())
            .as_mut()?;
        let row = *pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple);
        pg_sys::ReleaseSysCache(tuple);
        Some(row)
    }
}

/// A relation's schema, that one's name, and its own name qualified and quoted. None once it is dropped.
pub fn place(relation: u32) -> Option<(u32, String, String)> {
    // SAFETY: catalog lookups in a transaction, which give C strings or null.
    unsafe {
        let name = pg_sys::get_rel_name(relation.into()).as_ref()?;
        let schema = pg_sys::get_rel_namespace(relation.into());
        let schema_name = pg_sys::get_namespace_name(schema).as_ref()?;
        // It is compared with what idgen's own queries print.
        let is_quoting = std::ptr::replace(&raw mut pg_sys::quote_all_identifiers, false);
        let qualified = pg_sys::quote_qualified_identifier(schema_name, name);
        pg_sys::quote_all_identifiers = is_quoting;
        let decode = |name| super::text::decode(CStr::from_ptr(name).to_bytes());
        Some((schema.to_u32(), decode(schema_name), decode(&*qualified)))
    }
}

/// Whether it is a table or a sequence that outlasts the session.
pub(super) fn is_permanent(relation: u32) -> bool {
    // SAFETY: catalog lookups in a transaction. The second is only for a relation that exists.
    unsafe {
        matches!(pg_sys::get_rel_relkind(relation.into()) as u8, b'r' | b'p' | b'f' | b'S')
            && pg_sys::get_rel_persistence(relation.into()) as u8 != pg_sys::RELPERSISTENCE_TEMP
    }
}

/// Those of the chosen columns that have a default, their own or perhaps their type's. The relation must be locked.
pub(super) fn columns_with_defaults(relation: u32, is_chosen: impl Fn(i16) -> bool) -> Vec<String> {
    // SAFETY: the columns are copied before the catalog is read, and a name is a C string.
    unsafe {
        let columns: Vec<_> = pgrx::PgRelation::open(relation.into()).tuple_desc().iter().copied().collect();
        let has_default = |column: &&pg_sys::FormData_pg_attribute| {
            column.atthasdef
                || column.attidentity != 0
                || pg_sys::get_typtype(column.atttypid) as u8 == pg_sys::TYPTYPE_DOMAIN
        };
        let chosen =
            columns.iter().filter(|column| is_chosen(column.attnum) && !column.attisdropped).filter(has_default);
        chosen.map(|column| super::text::decode(CStr::from_ptr(column.attname.data.as_ptr()).to_bytes())).collect()
    }
}

/// The largest value of an integer type, or of a domain over one.
pub fn room(of_type: u32) -> Option<i64> {
    // SAFETY: a catalog lookup in a transaction.
    match unsafe { pg_sys::getBaseType(of_type.into()) } {
        pg_sys::INT2OID => Some(i16::MAX.into()),
        pg_sys::INT4OID => Some(i32::MAX.into()),
        pg_sys::INT8OID => Some(i64::MAX),
        _ => None,
    }
}

/// Whether the table has no children, and no foreign key can reference it.
pub fn stands_alone(table: u32) -> bool {
    class(table).is_some_and(|row| !row.relhassubclass && !row.relhastriggers)
}

/// Whether it is a table with no children, that this transaction has made or truncated, and whose file is empty.
pub fn is_empty(table: u32) -> bool {
    let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
    // SAFETY: the relation is open, and only an ordinary table is asked for its size. The lock stays, as a scan's would.
    unsafe {
        let Some(table) = pg_sys::try_relation_open(table.into(), lock).as_mut() else { return true };
        let is_plain = (*table.rd_rel).relkind as u8 == pg_sys::RELKIND_RELATION
            && !(*table.rd_rel).relhassubclass
            && (*table.rd_rel).relam == pg_sys::HEAP_TABLE_AM_OID;
        #[cfg(feature = "pg15")]
        let renewed_in = table.rd_firstRelfilenodeSubid;
        #[cfg(not(feature = "pg15"))]
        let renewed_in = table.rd_firstRelfilelocatorSubid;
        let is_empty = is_plain
            && (table.rd_createSubid != 0 || renewed_in != 0)
            && pg_sys::RelationGetNumberOfBlocksInFork(table, pg_sys::ForkNumber::MAIN_FORKNUM) == 0;
        pg_sys::relation_close(table, pg_sys::NoLock as pg_sys::LOCKMODE);
        is_empty
    }
}

pub fn is_foreign(table: u32) -> bool {
    // SAFETY: a catalog lookup in a transaction.
    unsafe { pg_sys::get_rel_relkind(table.into()) as u8 == pg_sys::RELKIND_FOREIGN_TABLE }
}

/// The table that a partition is directly attached to.
pub fn parent(relation: u32) -> Option<u32> {
    unsafe extern "C-unwind" {
        fn get_partition_parent(partition: Oid, even_if_detached: bool) -> Oid;
    }
    // SAFETY: catalog lookups in a transaction. The second is only for a partition.
    unsafe {
        pg_sys::get_rel_relispartition(relation.into())
            .then(|| pg_sys::ffi::pg_guard_ffi_boundary(|| get_partition_parent(relation.into(), true)).to_u32())
    }
}

/// At any depth.
pub(super) fn is_partition_of(relation: u32, table: u32) -> bool {
    std::iter::successors(parent(relation), |&above| parent(above)).any(|above| above == table)
}

/// Whether the user may give a value to any of the table's columns.
pub fn may_write(table: u32) -> bool {
    let rights = (pg_sys::ACL_INSERT | pg_sys::ACL_UPDATE) as pg_sys::AclMode;
    // SAFETY: catalog lookups in a transaction.
    unsafe {
        pg_sys::pg_class_aclcheck(table.into(), user().into(), rights) == pg_sys::AclResult::ACLCHECK_OK
            || pg_sys::pg_attribute_aclcheck_all(table.into(), user().into(), rights, pg_sys::AclMaskHow::ACLMASK_ANY)
                == pg_sys::AclResult::ACLCHECK_OK
    }
}

/// Whether the user has the rights of the relation's owner.
pub fn is_owner(relation: u32) -> bool {
    owner(relation).is_some_and(has_rights_of)
}

pub fn is_superuser() -> bool {
    // SAFETY: a catalog lookup in a transaction.
    unsafe { pg_sys::superuser() }
}

pub fn is_database_owner() -> bool {
    has_rights_of(pg_sys::ROLE_PG_DATABASE_OWNER)
}

/// Whether the user may `SET ROLE` to it. That gives its attributes too, which inheriting does not.
pub fn may_become(role: u32) -> bool {
    #[cfg(feature = "pg15")]
    let may_set = pg_sys::is_member_of_role;
    #[cfg(not(feature = "pg15"))]
    let may_set = pg_sys::member_can_set_role;
    // SAFETY: a catalog lookup in a transaction.
    unsafe { may_set(user().into(), role.into()) }
}

fn has_rights_of(role: u32) -> bool {
    // SAFETY: a catalog lookup in a transaction.
    unsafe { pg_sys::has_privs_of_role(user().into(), role.into()) }
}

/// Runs `action` as SECURITY DEFINER would, so that callers need no rights on the catalog.
pub fn as_owner<R>(action: impl FnOnce() -> R) -> Result<R> {
    let owner = owner(segments()?.to_u32()).ok_or_else(|| Error::MissingObject("idgen.segments".into()))?;
    Ok(as_user(owner, 0, action))
}

/// `restrictions` are PostgreSQL's `SECURITY_` flags. After an error, the abort restores the user.
pub fn as_user<R>(user: u32, restrictions: u32, action: impl FnOnce() -> R) -> R {
    let (mut before, mut context) = (Oid::INVALID, 0);
    // SAFETY: these only read and set globals.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut before, &mut context);
        pg_sys::SetUserIdAndSecContext(
            user.into(),
            context | (pg_sys::SECURITY_LOCAL_USERID_CHANGE | restrictions) as c_int,
        );
        let result = action();
        pg_sys::SetUserIdAndSecContext(before, context);
        result
    }
}
