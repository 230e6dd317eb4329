use super::Reported;
use crate::caller::status;
use crate::logic::fleet::protocol::to_json;
use crate::pg::text;
use pgrx::{JsonB, pg_extern};

#[pg_extern(sql = false)]
fn idgen_status() -> Reported<JsonB> {
    let status = status::server()?;
    Ok(JsonB(serde_json::json!(status)))
}

#[pg_extern(sql = false)]
fn tags_json() -> Reported<Vec<u8>> {
    let tags = status::tags()?;
    Ok(text::encode(&to_json(&tags)))
}
