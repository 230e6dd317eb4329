//! Unique IDs for sharded PostgreSQL tables. An ID is issued only from a range that was durably
//! granted first, and no range is granted twice.
//!
//! Imports point one way, down the list of modules below. See `docs/architecture.md`.

mod api; // SQL functions

mod columns; // existing tables

mod caller; // a backend drawing IDs

mod worker; // the background processes

mod allocator; // the authority

mod shared; // shared memory

mod settings;

mod pg; // safe wrappers over PostgreSQL

mod logic; // pure decisions

use pgrx::{extension_sql_file, pg_guard};

pgrx::pg_module_magic!(name, version);

// Each file follows the one before it, so the install script is always the same.
extension_sql_file!("../sql/catalog.sql", name = "catalog");
extension_sql_file!("../sql/restore.sql", name = "restore", requires = ["catalog"]);
extension_sql_file!("../sql/functions.sql", name = "functions", requires = ["restore"]);
extension_sql_file!("../sql/routing.sql", name = "routing", requires = ["functions"]);
extension_sql_file!("../sql/allocator.sql", name = "allocator", requires = ["routing"]);
extension_sql_file!("../sql/sequences.sql", name = "sequences", requires = ["allocator"]);
extension_sql_file!("../sql/adopt.sql", name = "adopt", requires = ["sequences"]);
extension_sql_file!("../sql/rights.sql", name = "rights", requires = ["adopt"]);

/// Without preloading, base62, UUIDs and ULIDs work as they are, and a dump can be restored.
#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    pg::label::register(columns::ddl::check_label);
    pg::install_stand_ins(columns::bridge::HOOKS);
    if pg::process::is_preloading() {
        settings::define();
        shared::parts::reserve();
        let (before, after) = (columns::ddl::before, columns::ddl::after);
        let (subscribed, extension_dropped) = (columns::copies::subscribed, caller::uninstall::run);
        pg::utility::install(pg::utility::Hooks {
            before,
            after,
            changed: caller::visit::request_survey,
            subscribed,
            reach_changed: columns::copies::reach_changed,
            extension_dropped,
        });
        if pg::process::is_binary_upgrade() {
            pg::xact::before_first_commit(caller::visit::before_pg_upgrade);
        } else {
            worker::main_loop::register(worker::main_loop::Errands {
                visit: || caller::visit::run(columns::survey::run),
                survey: || caller::visit::run_survey(columns::survey::run),
            });
        }
    }
}
