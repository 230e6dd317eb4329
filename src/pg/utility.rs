//! Tells idgen of DDL: what a statement is about to do, and which relations it has touched.
//!
//! The hooks' own frames own nothing, so an error in the statement may jump over them.

use super::local::Local;
use super::{cache, grants, identity, report, schema, sequence, stand_ins, xact};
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
    /// To change one of a table's identities, or which partitions share them.
    AlterIdentities(u32),
    /// To grant or revoke on functions with this name.
    Grant(String),
    /// This one is told afterwards.
    DiscardSequences,
    /// Without CASCADE.
    DropExtension,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Created,
    ColumnAdded,
    Altered,
    /// By `TRUNCATE ... RESTART IDENTITY`.
    Restarted,
    /// A sequence that logical replication may have restarted, which no hook announces.
    Replicated,
}

/// A table and the name of one of its columns.
pub type Place = (u32, String);

#[derive(Clone, Copy)]
pub struct Hooks {
    /// Returns the relations to count as altered.
    pub before: fn(Intent) -> Result<Vec<u32>>,
    /// For each permanent relation, with the first of its changes in their order, and the columns
    /// that have come by a default. It returns a column that it has seen to, which is then left out.
    pub after: fn(u32, Change, &[String]) -> Result<Option<Place>>,
    /// For a statement that may have given a permanent column a default, or taken one away.
    pub changed: fn(),
    /// After a statement that makes or alters a subscription, and whether it turns one on or off.
    pub subscribed: fn(bool) -> Result<()>,
    /// After such a statement, and one that creates Citus or pglogical.
    pub reach_changed: fn() -> Result<()>,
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
/// With the number of a column, or 0.
static TOUCHED: Local<RefCell<Vec<(u32, Change, i16)>>> = Local::new(RefCell::new(Vec::new()));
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
        let is_part = context == pg_sys::ProcessUtilityContext::PROCESS_UTILITY_SUBCOMMAND;
        // ALTER TABLE changes an identity by such a part, and takes care of what it touches.
        if is_part && !IS_MUTED.get() && (*statement).type_ == T_AlterSeqStmt {
            before(statement);
        }
        let is_watched = match (*statement).type_ {
            _ if IS_MUTED.get() || is_part => false,
            T_TruncateStmt => (*statement.cast::<pg_sys::TruncateStmt>()).restart_seqs,
            T_CreateStmt | T_CreateForeignTableStmt | T_CreateSchemaStmt | T_CreateSeqStmt => true,
            T_AlterTableStmt | T_AlterSeqStmt | T_GrantStmt | T_DropStmt => true,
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
        let is_discard = (*statement).type_ == T_DiscardStmt;
        let is_change = matches!((*statement).type_, T_AlterTableStmt | T_AlterDomainStmt | T_SecLabelStmt);
        let is_neighbour = (*statement).type_ == T_CreateExtensionStmt
            && [c"citus", c"pglogical"]
                .contains(&CStr::from_ptr((*statement.cast::<pg_sys::CreateExtensionStmt>()).extname));
        let next = installed().next_utility.unwrap_or(standard_ProcessUtility);
        run(statement, || next(plan, text, is_read_only, context, parameters, environment, receiver, completion));
        if is_watched && TOUCHED.borrow().len() > outer_count {
            after(outer_count);
        }
        // Only once it has succeeded.
        if is_discard {
            before(statement);
        }
        if is_change {
            changed();
        }
        if let Some(is_enabling) = subscribing {
            subscribed(is_enabling);
        }
        if subscribing.is_some() || is_neighbour {
            reach_changed();
        }
        if !is_part && !IS_MUTED.get() {
            TOUCHED.borrow_mut().truncate(outer_count);
        }
    }
}

/// Sees to it that whatever the statement evaluates draws through the stand-ins. It owns nothing.
///
/// # Safety
/// The statement must be well formed.
unsafe fn run(statement: *mut pg_sys::Node, next: impl FnOnce()) {
    use NodeTag::*;
    // SAFETY: the statement's tag is checked before it is cast.
    unsafe {
        match (*statement).type_ {
            // These may come in a failed transaction, where no catalog can be read.
            T_TransactionStmt => next(),
            T_GrantStmt
            | T_DropOwnedStmt
            | T_ReassignOwnedStmt
            | T_CreateFunctionStmt
            | T_AlterFunctionStmt
            | T_RenameStmt
            | T_AlterOwnerStmt
            | T_AlterObjectSchemaStmt => stand_ins::suspended(next),
            T_CopyStmt if (*statement.cast::<pg_sys::CopyStmt>()).is_from && stand_ins::arm() => {
                identity::around_copy(statement.cast(), next)
            }
            T_AlterTableStmt | T_CallStmt | T_ExecuteStmt | T_ExplainStmt | T_CreateTableAsStmt | T_CreateStmt => {
                stand_ins::arm();
                next();
            }
            _ => next(),
        }
    }
}

/// False if the statement is to be left out.
#[pg_guard]
unsafe extern "C-unwind" fn before(statement: *mut pg_sys::Node) -> bool {
    let tell = |intent| {
        let altered = report::or_raise(muted(|| (installed().hooks.before)(intent)));
        TOUCHED.borrow_mut().extend(altered.into_iter().map(|relation| (relation, Change::Altered, 0)));
    };
    // SAFETY: each node's tag is checked before it is cast, and a name is looked up with no lock.
    unsafe {
        let find = |name| {
            let (lock, missing_ok) = (pg_sys::NoLock as pg_sys::LOCKMODE, pg_sys::RVROption::RVR_MISSING_OK);
            pg_sys::RangeVarGetRelidExtended(name, lock, missing_ok, None, std::ptr::null_mut()).to_u32()
        };
        match (*statement).type_ {
            NodeTag::T_AlterSeqStmt => {
                let statement = &*statement.cast::<pg_sys::AlterSeqStmt>();
                let options = PgList::<pg_sys::DefElem>::from_pg(statement.options);
                if options.iter_ptr().any(|option| CStr::from_ptr((*option).defname) != c"owned_by") {
                    tell(Intent::AlterSequence(find(statement.sequence)));
                }
            }
            NodeTag::T_AlterTableStmt => {
                let statement = &*statement.cast::<pg_sys::AlterTableStmt>();
                for command in PgList::<pg_sys::AlterTableCmd>::from_pg(statement.cmds).iter_ptr() {
                    match (*command).subtype {
                        AlterTableType::AT_SetIdentity | AlterTableType::AT_DropIdentity => {
                            tell(Intent::AlterIdentities(find(statement.relation)))
                        }
                        AlterTableType::AT_AttachPartition | AlterTableType::AT_DetachPartition
                            if super::IS_17_OR_LATER =>
                        {
                            let partition = &*(*command).def.cast::<pg_sys::PartitionCmd>();
                            // That one runs in several transactions.
                            if !partition.concurrent {
                                tell(Intent::AlterIdentities(find(statement.relation)));
                                tell(Intent::AlterIdentities(find(partition.name)));
                            }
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
    // SAFETY: the statement has ended, and its transaction has not.
    unsafe { pg_sys::CommandCounterIncrement() };
    let is_touched = |relation| touched.binary_search_by_key(&relation, |&(relation, ..)| relation).is_ok();
    let mut relations: Vec<_> = touched.chunk_by(|one, other| one.0 == other.0).collect();
    // Sequences come first.
    relations.sort_by_cached_key(|changes| sequence::options(changes[0].0).is_none());
    let mut seen_to = Vec::new();
    for changes in relations {
        let (relation, change, _) = changes[0];
        // What a table has passed on to its partitions is looked at once.
        if !schema::is_permanent(relation)
            || change != Change::Restarted && schema::parent(relation).is_some_and(is_touched)
        {
            continue;
        }
        changed();
        let is_changed = |number| change == Change::Created || changes.iter().any(|&(.., column)| column == number);
        let mut columns = schema::columns_with_defaults(relation, is_changed);
        columns.retain(|column| !seen_to.contains(&(relation, column.clone())));
        seen_to.extend(report::or_raise(muted(|| (installed().hooks.after)(relation, change, &columns))));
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

#[pg_guard]
extern "C-unwind" fn reach_changed() {
    // SAFETY: the statement has ended, and its transaction has not.
    unsafe { pg_sys::CommandCounterIncrement() };
    report::or_raise(muted(installed().hooks.reach_changed));
}

unsafe extern "C-unwind" fn before_commit(event: pg_sys::XactEvent::Type, _argument: *mut c_void) {
    #[pg_guard]
    extern "C-unwind" fn tell() {
        xact::with_snapshot(|| {
            let sequences = cache::take_replicated().into_iter().filter(|&oid| sequence::options(oid).is_some());
            *TOUCHED.borrow_mut() = sequences.map(|oid| (oid, Change::Replicated, 0)).collect();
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
    #[pg_guard]
    extern "C-unwind" fn lastval_missed() {
        if super::planner::explained_text().is_none() {
            (stand_ins::hooks().check_lastval)();
        }
    }
    if let Some(next) = installed().next_access {
        // SAFETY: passes the call on.
        unsafe { next(access, class, object, part, argument) };
    }
    let change = match (access, class) {
        (ObjectAccessType::OAT_DROP, pg_sys::ExtensionRelationId) => return extension_dropped(object),
        (ObjectAccessType::OAT_DROP, pg_sys::RelationRelationId) => return relation_dropped(object),
        (ObjectAccessType::OAT_FUNCTION_EXECUTE, _) if object == Oid::from(pg_sys::F_LASTVAL) => {
            return lastval_missed();
        }
        // Logical replication plans nothing. It looks its tables up again whenever the caches have been reset.
        (ObjectAccessType::OAT_NAMESPACE_SEARCH, _) if xact::is_applying_replication() => {
            stand_ins::arm();
            return;
        }
        _ if IS_MUTED.get() => return,
        (ObjectAccessType::OAT_POST_CREATE, pg_sys::RelationRelationId) if part == 0 => Change::Created,
        (ObjectAccessType::OAT_POST_CREATE, pg_sys::RelationRelationId) => Change::ColumnAdded,
        // For a default, the object is its table.
        (ObjectAccessType::OAT_POST_CREATE, ATTR_DEFAULT_RELATION) => Change::Altered,
        (ObjectAccessType::OAT_TRUNCATE, pg_sys::RelationRelationId) => Change::Restarted,
        _ => return,
    };
    TOUCHED.borrow_mut().push((object.to_u32(), change, part as i16));
}
