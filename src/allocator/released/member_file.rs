//! Reads what a member of 0.2.0 remembered, in a file of JSON lines, into its home.

use crate::allocator::nodes;
use crate::allocator::store::Postgres;
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::draw::block::Steps;
use crate::logic::error::Result;
use crate::logic::fleet::history::RESTORE_SKIP;
use crate::logic::fleet::lease::{Entry, Lease};
use crate::logic::fleet::listing::KnownMember;
use crate::logic::fleet::memory;
use crate::logic::fleet::protocol::{Fact, TagFact};
use crate::logic::fleet::record::{FleetId, Standing, Term};
use crate::logic::fleet::seat::{Place, Seat};
use crate::logic::fleet::store::Catalog;
use crate::logic::time::UnixTime;
use serde::Deserialize;
use uuid::Uuid;

pub const FILE: &str = "memory.jsonl";

/// Later lines overrule earlier ones.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Note {
    Identity { member: Uuid, place: u64, fleet: Option<FleetId>, term: Term },
    Fact(OldFact),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldFact {
    Member { id: Uuid, name: String, revision: i64 },
    Lease { lease: Lease, holder: Option<Uuid>, name: String, pinned: bool, renewed: UnixTime },
    Key(String, OpaqueKey),
    Tag(String, OldTag),
}

#[derive(Deserialize)]
struct OldTag {
    highest: i64,
    cut: i64,
    floor: i64,
    steps: Option<Steps>,
}

impl From<OldFact> for Fact {
    fn from(fact: OldFact) -> Fact {
        match fact {
            OldFact::Member { id, name, revision } => {
                Fact::Member(KnownMember { id, name, is_listed: revision % 2 == 0, revision: revision / 2 })
            }
            OldFact::Lease { lease, holder, name, pinned, renewed } => {
                Fact::Lease(Entry { holder: nodes::holder(holder), pinned, ..Entry::closed(lease, &name, renewed) })
            }
            OldFact::Key(name, key) => Fact::Key(name, key),
            OldFact::Tag(tag, OldTag { highest, cut, floor, steps }) => {
                // That allocator could get this far before a member heard of it.
                let unheard = i64::from(RESTORE_SKIP) * steps.map_or(0, |steps| steps.max_step);
                Fact::Tag(
                    tag,
                    TagFact {
                        highest,
                        ceiling: highest.saturating_add(unheard),
                        cut,
                        floor,
                        steps,
                        ..TagFact::default()
                    },
                )
            }
        }
    }
}

/// `folder` is the data folder's identity, and `name` the server's. A crash may have torn the last line.
pub fn import(file: &[u8], folder: u64, name: &str) -> Result<()> {
    let (mut identity, mut facts) = (None, Vec::new());
    for note in file.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
        match note {
            Note::Identity { member, place, fleet, term } => identity = fleet.map(|fleet| (member, place, fleet, term)),
            Note::Fact(fact) => facts.push(Fact::from(fact)),
        }
    }
    // A server that pointed at itself has it all in its catalog.
    let is_member = Postgres.record()?.standing != Standing::Allocator;
    let Some((member, place, fleet, term)) = identity.filter(|_| is_member) else { return Ok(()) };
    let record = Postgres.change_record(|record| {
        if record.standing != Standing::Joined || record.fleet != fleet {
            record.join(fleet);
        }
        record.unshared += 1;
        *record
    })?;
    facts.iter().try_for_each(|fact| memory::save(&Postgres, &record, fact))?;
    let is_here = place == folder ^ seahash::hash(name.as_bytes());
    let place = if is_here { Place::new(record.lineage, name) } else { Place::default() };
    Postgres.change_seat(|_| Seat { member, place, term, ..Seat::default() }).map(drop)
}
