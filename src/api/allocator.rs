use super::{Reported, required};
use crate::allocator::service;
use crate::allocator::store::Postgres;
use crate::caller::route;
use crate::logic::fleet::allocator::nodes;
use crate::logic::fleet::protocol::to_json;
use crate::pg::{process, text};
use crate::shared::parts::shared;
use pgrx::pg_extern;

#[pg_extern(sql = false)]
fn serve(protocol: i32, request: &[u8]) -> Reported<Vec<u8>> {
    process::require_writable(c"idgen.serve()");
    let reply = service::serve(protocol, request)?;
    Ok(to_json(&reply).into_bytes())
}

#[pg_extern(sql = false)]
fn confirm() -> Reported<()> {
    process::require_writable(c"idgen.confirm()");
    service::confirm()?;
    Ok(())
}

#[pg_extern(sql = false)]
fn unpin(node: i32) -> Reported<bool> {
    process::require_writable(c"idgen.unpin()");
    shared()?;
    Ok(nodes::unpin(&Postgres, node as u32)?)
}

#[pg_extern(sql = false)]
fn recover() -> Reported<Vec<String>> {
    process::require_writable(c"idgen.recover()");
    Ok(service::go_on_without(None)?.iter().map(|name| text::escape(name)).collect())
}

#[pg_extern(sql = false)]
fn retire(member: Option<&[u8]>) -> Reported<bool> {
    process::require_writable(c"idgen.retire()");
    Ok(!service::go_on_without(Some(&text::decode(required("member", member)?)))?.is_empty())
}

#[pg_extern(sql = false)]
fn detach() -> Reported<()> {
    process::require_writable(c"idgen.detach()");
    Ok(crate::columns::copies::detach()?)
}

#[pg_extern(sql = false)]
fn change_fleet() -> Reported<bool> {
    process::require_writable(c"idgen.change_fleet()");
    let changed = route::change_fleet(shared()?)?;
    // The database may have come from a dump, and then only its keys tell what the old fleet gave it.
    if changed != route::Changed::Server {
        crate::columns::resync::run()?;
    }
    Ok(changed != route::Changed::Nothing)
}
