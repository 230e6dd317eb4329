//! Tells idgen of DDL: what a statement is about to do, and which relations it has touched.
//!
//! The hooks' own frames own nothing, so an error in the statement may jump over them.

use super::local::Local;
use super::{cache, grants, planner, report, schema, sequence, text, xact};
use crate::logic::error::Result;
use pgrx::pg_sys::{self, AlterTableType, NodeTag, ObjectAccessType, Oid};
use pgrx::{PgList, PgXactCallbackEvent, pg_guard};
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_void};

/// `AttrDefaultRelationId`, which pgrx does not bind.
const ATTR_DEFAULT_RELATION: Oid = Oid::from_u32(2604);

/// What a statement is about to do.
pub enum Intent {
    AlterSequence(u32),
    /// To use the syntax for identities on a column of a table.
    AlterIdentity(u32, String),
    /// To grant or revoke on functions with this name.
    Grant(String),
    DiscardSequences,
    /// Without CASCADE.
    DropExtension,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// A table that has become a partition, or has ceased to be one. Told from PostgreSQL 17.
    Attached,
    Detached,
    Created,
    ColumnAdded,
    Altered,
    /// By `TRUNCATE ... RESTART IDENTITY`.
    Restarted,
    /// A sequence that logical replication may have restarted, which no hook announces.
    Replicated,
}

#[derive(Clone, Copy)]
pub struct Hooks {
    /// Returns a relation to count as altered.
    pub before: fn(Intent) -> Result<Option<u32>>,
    /// For each permanent relation, with the first of its changes in their order.
    pub after: fn(u32, Change) -> Result<()>,
    /// For a statement that may have given a permanent column a default, or taken one away.
    pub changed: fn(),
    /// After a statement that makes or alters a subscription, and whether it turns one on or off.
    pub subscribed: fn(bool) -> Result<()>,
    /// Just before the commit of a transaction that drops idgen.
    pub extension_dropped: fn(),
}

#[derive(Clone, Copy)]
struct Installed {
    hooks: Hooks,
    next_utility: pg_sys::ProcessUtility_hook_type,
    next_access: pg_sys::object_access_hook_type,
}

static INSTALLED: Local<Cell<Option<Installed>>> = Local::new(Cell::new(None));
static TOUCHED: Local<RefCell<Vec<(u32, Change)>>> = Local::new(RefCell::new(Vec::new()));
static IS_MUTED: Local<Cell<bool>> = Local::new(Cell::new(false));

/// While preloading.
pub fn install(hooks: Hooks) {
    // SAFETY: this is when the hooks may be set.
    unsafe {
        INSTALLED.set(Some(Installed {
            hooks,
            next_utility: pg_sys::ProcessUtility_hook,
            next_access: pg_sys::object_access_hook,
        }));
        pg_sys::ProcessUtility_hook = Some(process_utility);
        pg_sys::object_access_hook = Some(object_accessed);
        pg_sys::RegisterXactCallback(Some(before_commit), std::ptr::null_mut());
    }
}

/// For idgen's own DDL.
pub fn muted<R>(work: impl FnOnce() -> R) -> R {
    struct Unmute(bool);
    impl Drop for Unmute {
        fn drop(&mut self) {
            IS_MUTED.set(self.0);
        }
    }
    let _unmute = Unmute(IS_MUTED.replace(true));
    work()
}

fn installed() -> Installed {
    INSTALLED.get().expect("set with the hooks")
}

#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
unsafe extern "C-unwind" fn process_utility(
    plan: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    unsafe extern "C-unwind" {
        fn standard_ProcessUtility(
            plan: *mut pg_sys::PlannedStmt,
            text: *const c_char,
            is_read_only: bool,
            context: pg_sys::ProcessUtilityContext::Type,
            parameters: pg_sys::ParamListInfo,
            environment: *mut pg_sys::QueryEnvironment,
            receiver: *mut pg_sys::DestReceiver,
            completion: *mut pg_sys::QueryCompletion,
        );
    }
    use NodeTag::*;
    // SAFETY: the statement's tag is checked before it is cast.
    unsafe {
        let statement = (*plan).utilityStmt;
        let is_watched = match (*statement).type_ {
            _ if IS_MUTED.get() || context == pg_sys::ProcessUtilityContext::PROCESS_UTILITY_SUBCOMMAND => false,
            T_TruncateStmt => (*statement.cast::<pg_sys::TruncateStmt>()).restart_seqs,
            T_CreateStmt | T_CreateForeignTableStmt | T_CreateSchemaStmt | T_CreateSeqStmt => true,
            T_AlterTableStmt | T_AlterSeqStmt | T_GrantStmt | T_DiscardStmt | T_DropStmt => true,
            _ => false,
        };
        // What failed statements left behind is dropped. An outer statement's changes are its own.
        let outer_count =
            if context == pg_sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL { 0 } else { TOUCHED.borrow().len() };
        TOUCHED.borrow_mut().truncate(outer_count);
        if is_watched && !before(statement) {
            return;
        }
        let subscribing = match (*statement).type_ {
            T_CreateSubscriptionStmt | T_DropSubscriptionStmt => Some(false),
            T_AlterSubscriptionStmt => Some(
                (*statement.cast::<pg_sys::AlterSubscriptionStmt>()).kind
                    == pg_sys::AlterSubscriptionType::ALTER_SUBSCRIPTION_ENABLED,
            ),
            _ => None,
        };
        let is_change = matches!((*statement).type_, T_AlterTableStmt | T_AlterDomainStmt | T_SecLabelStmt);
        let plan = planner::redirect_arguments(plan);
        let next = installed().next_utility.unwrap_or(standard_ProcessUtility);
        next(plan, text, is_read_only, context, parameters, environment, receiver, completion);
        if is_watched && TOUCHED.borrow().len() > outer_count {
            after(outer_count);
        }
        if is_change {
            changed();
        }
        if let Some(is_enabling) = subscribing {
            subscribed(is_enabling);
        }
        if context != pg_sys::ProcessUtilityContext::PROCESS_UTILITY_SUBCOMMAND && !IS_MUTED.get() {
            TOUCHED.borrow_mut().truncate(outer_count);
        }
    }
}

/// False if the statement is to be left out.
#[pg_guard]
unsafe extern "C-unwind" fn before(statement: *mut pg_sys::Node) -> bool {
    let tell = |intent| {
        let altered = report::or_raise(muted(|| (installed().hooks.before)(intent)));
        TOUCHED.borrow_mut().extend(altered.map(|relation| (relation, Change::Altered)));
    };
    // SAFETY: each node's tag is checked before it is cast, and a name is looked up with no lock.
    unsafe {
        let find = |name| {
            let (lock, missing_ok) = (pg_sys::NoLock as pg_sys::LOCKMODE, pg_sys::RVROption::RVR_MISSING_OK);
            pg_sys::RangeVarGetRelidExtended(name, lock, missing_ok, None, std::ptr::null_mut()).to_u32()
        };
        match (*statement).type_ {
            NodeTag::T_AlterSeqStmt => {
                tell(Intent::AlterSequence(find((*statement.cast::<pg_sys::AlterSeqStmt>()).sequence)))
            }
            NodeTag::T_AlterTableStmt => {
                let statement = &*statement.cast::<pg_sys::AlterTableStmt>();
                for command in PgList::<pg_sys::AlterTableCmd>::from_pg(statement.cmds).iter_ptr() {
                    let touch_partition = |change| {
                        let partition = find((*(*command).def.cast::<pg_sys::PartitionCmd>()).name);
                        TOUCHED.borrow_mut().push((partition, change));
                    };
                    match (*command).subtype {
                        AlterTableType::AT_SetIdentity | AlterTableType::AT_DropIdentity => {
                            let column = text::decode(CStr::from_ptr((*command).name).to_bytes());
                            tell(Intent::AlterIdentity(find(statement.relation), column));
                        }
                        _ if !super::IS_17_OR_LATER => {}
                        AlterTableType::AT_AttachPartition => touch_partition(Change::Attached),
                        AlterTableType::AT_DetachPartition | AlterTableType::AT_DetachPartitionFinalize => {
                            touch_partition(Change::Detached)
                        }
                        _ => {}
                    }
                }
            }
            NodeTag::T_DiscardStmt => {
                use pg_sys::DiscardMode::{DISCARD_ALL, DISCARD_SEQUENCES};
                if matches!((*statement.cast::<pg_sys::DiscardStmt>()).target, DISCARD_ALL | DISCARD_SEQUENCES) {
                    tell(Intent::DiscardSequences);
                }
            }
            NodeTag::T_DropStmt => {
                let statement = &*statement.cast::<pg_sys::DropStmt>();
                let names = PgList::<pg_sys::String>::from_pg(statement.objects);
                if statement.removeType == pg_sys::ObjectType::OBJECT_EXTENSION
                    && statement.behavior == pg_sys::DropBehavior::DROP_RESTRICT
                    && names.iter_ptr().any(|name| CStr::from_ptr((*name).sval) == schema::IDGEN)
                {
                    tell(Intent::DropExtension);
                }
            }
            NodeTag::T_GrantStmt => {
                grants::grant_seat_too(&*statement.cast());
                return grants::update(&*statement.cast(), |name| tell(Intent::Grant(name)));
            }
            _ => {}
        }
    }
    true
}

#[pg_guard]
extern "C-unwind" fn after(outer_count: usize) {
    let mut touched = TOUCHED.borrow_mut().split_off(outer_count);
    touched.sort_unstable();
    touched.dedup_by_key(|&mut (relation, _)| relation);
    // SAFETY: the statement has ended, and its transaction has not.
    unsafe { pg_sys::CommandCounterIncrement() };
    for (relation, change) in touched {
        // SAFETY: catalog lookups in a transaction. The second is only for a relation that exists.
        let is_permanent = unsafe {
            matches!(pg_sys::get_rel_relkind(relation.into()) as u8, b'r' | b'p' | b'f' | b'S')
                && pg_sys::get_rel_persistence(relation.into()) as u8 != pg_sys::RELPERSISTENCE_TEMP
        };
        if is_permanent {
            changed();
            report::or_raise(muted(|| (installed().hooks.after)(relation, change)));
        }
    }
}

#[pg_guard]
extern "C-unwind" fn changed() {
    (installed().hooks.changed)();
}

#[pg_guard]
extern "C-unwind" fn subscribed(is_enabling: bool) {
    // SAFETY: the statement has ended, and its transaction has not.
    unsafe { pg_sys::CommandCounterIncrement() };
    report::or_raise(muted(|| (installed().hooks.subscribed)(is_enabling)));
}

unsafe extern "C-unwind" fn before_commit(event: pg_sys::XactEvent::Type, _argument: *mut c_void) {
    #[pg_guard]
    extern "C-unwind" fn tell() {
        xact::with_snapshot(|| {
            let sequences = cache::take_replicated().into_iter().filter(|&oid| sequence::options(oid).is_some());
            *TOUCHED.borrow_mut() = sequences.map(|oid| (oid, Change::Replicated)).collect();
            after(0);
        });
    }
    use pg_sys::XactEvent::{XACT_EVENT_PRE_COMMIT, XACT_EVENT_PRE_PREPARE};
    // SAFETY: reads a global.
    let is_replicating = unsafe { pg_sys::replorigin_session_origin } != 0;
    if is_replicating && matches!(event, XACT_EVENT_PRE_COMMIT | XACT_EVENT_PRE_PREPARE) && xact::has_written() {
        tell();
    }
}

unsafe extern "C-unwind" fn object_accessed(
    access: ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    #[pg_guard]
    extern "C-unwind" fn extension_dropped(extension: Oid) {
        if schema::extension() == Some(extension) {
            // By then a savepoint may have brought it back, or it may have been created again.
            pgrx::register_xact_callback(PgXactCallbackEvent::PreCommit, || {
                xact::with_snapshot(|| _ = schema::extension().is_none().then(installed().hooks.extension_dropped))
            });
        }
    }
    #[pg_guard]
    extern "C-unwind" fn relation_dropped(relation: Oid) {
        // SAFETY: a catalog lookup in a transaction, of a relation that is still there.
        if unsafe { pg_sys::get_rel_persistence(relation) } as u8 != pg_sys::RELPERSISTENCE_TEMP {
            changed();
        }
    }
    if let Some(next) = installed().next_access {
        // SAFETY: passes the call on.
        unsafe { next(access, class, object, part, argument) };
    }
    let change = match (access, class) {
        (ObjectAccessType::OAT_DROP, pg_sys::ExtensionRelationId) => return extension_dropped(object),
        (ObjectAccessType::OAT_DROP, pg_sys::RelationRelationId) => return relation_dropped(object),
        _ if IS_MUTED.get() => return,
        (ObjectAccessType::OAT_POST_CREATE, pg_sys::RelationRelationId) if part == 0 => Change::Created,
        (ObjectAccessType::OAT_POST_CREATE, pg_sys::RelationRelationId) => Change::ColumnAdded,
        // For a default, the object is its table.
        (ObjectAccessType::OAT_POST_CREATE, ATTR_DEFAULT_RELATION) => Change::Altered,
        (ObjectAccessType::OAT_TRUNCATE, pg_sys::RelationRelationId) => Change::Restarted,
        _ => return,
    };
    TOUCHED.borrow_mut().push((object.to_u32(), change));
}
