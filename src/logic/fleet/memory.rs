//! What a member remembers of its fleet, across its own restarts.
//!
//! It holds every grant made to this member, and everything else that the allocator knew a moment
//! ago. So the members together can put a restored allocator right, its own draws included.

use super::lease::Entry;
use super::protocol::{Fact, KnownMember, TagFact};
use super::record::{FleetId, Term};
use crate::logic::codes::opaque::OpaqueKey;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub member: Uuid,
    /// A digest of the data folder and the address that `member` belongs to.
    pub place: u64,
    pub copied_from: Option<Uuid>,
    pub fleet: Option<FleetId>,
    /// The fleet before `idgen.change_fleet()`. Its facts stay foreign until they are reported.
    pub former_fleet: Option<FleetId>,
    pub is_foreign: bool,
    /// The latest term met, and the last one that was given a whole report.
    pub term: Term,
    pub last_reported: Term,
    /// An allocator may be waiting for `member`, so it reports even as a standby.
    pub is_known: bool,
    /// Keys that the two fleets have different secrets for.
    pub conflicts: BTreeSet<String>,
}

/// A line of the file that holds the memory. Later lines overrule earlier ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Identity(Identity),
    Fact(Fact),
}

#[derive(Clone, Debug, Default)]
pub struct Memory {
    identity: Identity,
    members: BTreeMap<Uuid, KnownMember>,
    leases: BTreeMap<u32, Entry>,
    keys: BTreeMap<String, OpaqueKey>,
    tags: BTreeMap<String, TagFact>,
    unsaved: Vec<Note>,
}

impl Memory {
    /// A copy remembers all that its source did, but is another member, so it cannot answer for it.
    pub fn load(notes: impl IntoIterator<Item = Note>, place: u64, fresh_id: Uuid) -> Memory {
        let mut memory = Memory::default();
        notes.into_iter().for_each(|note| memory.apply(note));
        if memory.identity.place != place || memory.identity.member.is_nil() {
            memory.change_identity(|identity| {
                identity.copied_from = Some(identity.member).filter(|member| !member.is_nil());
                (identity.member, identity.place, identity.is_known) = (fresh_id, place, false);
            });
        }
        memory
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn change_identity(&mut self, change: impl FnOnce(&mut Identity)) {
        let mut identity = self.identity.clone();
        change(&mut identity);
        if identity != self.identity {
            self.note(Note::Identity(identity));
        }
    }

    pub fn tag(&self, tag: &str) -> Option<TagFact> {
        self.tags.get(tag).copied()
    }

    pub fn key(&self, name: &str) -> Option<&OpaqueKey> {
        self.keys.get(name)
    }

    pub fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::Key(name, key) if self.key(&name).is_some_and(|known| *known != key) => {
                self.change_identity(|identity| _ = identity.conflicts.insert(name))
            }
            Fact::Tag(tag, heard) => {
                let known = self.tag(&tag).unwrap_or(heard);
                let fact = TagFact {
                    highest: heard.highest.max(known.highest),
                    cut: heard.cut.max(known.cut),
                    floor: heard.floor.max(known.floor),
                    ..heard
                };
                self.note(Note::Fact(Fact::Tag(tag, fact)));
            }
            fact => self.note(Note::Fact(fact)),
        }
    }

    /// Members and leases come first: they are the likeliest to show that the allocator has forgotten.
    pub fn facts(&self) -> impl DoubleEndedIterator<Item = Fact> {
        let members = self.members.values().cloned().map(Fact::Member);
        let leases = self.leases.values().cloned().map(Fact::Lease);
        let keys = self.keys.iter().map(|(name, key)| Fact::Key(name.clone(), key.clone()));
        members.chain(leases).chain(keys).chain(self.tags.iter().map(|(tag, fact)| Fact::Tag(tag.clone(), *fact)))
    }

    pub fn count(&self) -> usize {
        self.members.len() + self.leases.len() + self.keys.len() + self.tags.len()
    }

    /// Everything, as the file would hold it if it were written afresh.
    pub fn all_notes(&self) -> Vec<Note> {
        [Note::Identity(self.identity.clone())].into_iter().chain(self.facts().map(Note::Fact)).collect()
    }

    pub fn take_unsaved(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.unsaved)
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    fn note(&mut self, note: Note) {
        self.unsaved.push(note.clone());
        self.apply(note);
    }

    fn apply(&mut self, note: Note) {
        match note {
            Note::Identity(identity) => {
                // The former fleet's members and leases have been reported, and mean nothing in this one.
                if self.identity.is_foreign && !identity.is_foreign {
                    self.members.clear();
                    self.leases.clear();
                }
                self.identity = identity;
            }
            Note::Fact(Fact::Member(member)) => _ = self.members.insert(member.id, member),
            Note::Fact(Fact::Lease(entry)) => _ = self.leases.insert(entry.lease.node, entry),
            Note::Fact(Fact::Key(name, key)) => _ = self.keys.insert(name, key),
            Note::Fact(Fact::KeyName(_)) => {}
            Note::Fact(Fact::Tag(tag, fact)) => _ = self.tags.insert(tag, fact),
        }
    }
}
