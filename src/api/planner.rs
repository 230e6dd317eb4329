use crate::pg::copy;
use pgrx::{Internal, pg_extern};

#[pg_extern(sql = false)]
fn plan_generator(request: Internal) -> Internal {
    Some(copy::rewrite(&request)).into()
}
