use super::Reported;
use crate::grant::{registry, requests, shared};
use crate::logic::protocol::to_json;
use crate::pg::{process, spi};
use pgrx::pg_extern;

#[pg_extern(sql = false)]
fn serve(protocol: i32, request: &[u8]) -> Reported<Vec<u8>> {
    process::require_writable(c"idgen.serve()");
    let reply = requests::serve(protocol, request)?;
    Ok(to_json(&reply).into_bytes())
}

#[pg_extern(sql = false)]
fn confirm() -> Reported<()> {
    process::require_writable(c"idgen.confirm()");
    requests::confirm()?;
    Ok(())
}

#[pg_extern(sql = false)]
fn unpin(node: i32) -> Reported<bool> {
    process::require_writable(c"idgen.unpin()");
    shared::shared()?;
    Ok(registry::unpin(node)?)
}

#[pg_extern(sql = false)]
fn is_own_write() -> bool {
    spi::is_running()
}
