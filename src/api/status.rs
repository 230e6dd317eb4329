use crate::error::Result;
use crate::grant::status;
use crate::logic::protocol::to_json;
use crate::pg::text;
use pgrx::{JsonB, pg_extern};

#[pg_extern(sql = false)]
fn idgen_status() -> Result<JsonB> {
    status::server().map(|status| JsonB(serde_json::json!(status)))
}

#[pg_extern(sql = false)]
fn tags_json() -> Result<Vec<u8>> {
    status::tags().map(|tags| text::encode(&to_json(&tags)))
}
