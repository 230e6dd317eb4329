use crate::error::Result;
use crate::grant::{registry, requests, shared};
use crate::logic::protocol::to_json;
use crate::pg::{process, spi};
use pgrx::pg_extern;

#[pg_extern(sql = false)]
fn serve(protocol: i32, request: &[u8]) -> Result<Vec<u8>> {
    process::require_writable(c"idgen.serve()");
    requests::serve(protocol, request).map(|reply| to_json(&reply).into_bytes())
}

#[pg_extern(sql = false)]
fn confirm() -> Result<()> {
    process::require_writable(c"idgen.confirm()");
    requests::confirm()
}

#[pg_extern(sql = false)]
fn unpin(node: i32) -> Result<bool> {
    process::require_writable(c"idgen.unpin()");
    shared::shared()?;
    registry::unpin(node)
}

#[pg_extern(sql = false)]
fn is_own_write() -> bool {
    spi::is_running()
}
