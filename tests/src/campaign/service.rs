//! Counts the calls that are served, and finds the refusals and stalls that the manual does not predict.
//!
//! A fault may cost calls on the server that it hits, and a move on any. When it hits the allocator, or a
//! member's link, that member may lose its scopes, a pin's short lease, and a tag once it has used its reserve.

use crate::writers::Calls;
use crate::{Generator, Server};
use std::collections::BTreeMap;

/// What a round has done to one server.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Harm {
    #[default]
    None,
    /// It has lost its allocator.
    Alone,
    Any,
}

/// What a member has in reserve as a round begins.
#[derive(Debug, Default)]
pub struct Holdings {
    values: BTreeMap<Generator, u64>,
    has_node: bool,
}

impl Holdings {
    pub fn of(member: &Server, generators: &[Generator]) -> Holdings {
        let home = member.await_value("SELECT datname FROM pg_stat_activity WHERE backend_type = 'idgen agent'");
        let mut session = member.connect_to(&home);
        let held = |&generator: &Generator| match generator {
            Generator::Segment(tag) => Some((generator, session.number(&Server::held(tag)) as u64)),
            _ => None,
        };
        let values = generators.iter().filter_map(held).collect();
        let has_node =
            session.sql("SELECT lease_until / 1000 > extract(epoch FROM now()) + 7200 FROM idgen.seat") == "t";
        Holdings { values, has_node }
    }

    /// Whether the manual allows for a failed call among `calls`.
    pub fn predicts(&self, harm: Harm, generator: Generator, calls: Calls) -> bool {
        match (harm, generator) {
            (Harm::None, _) => false,
            (Harm::Any, _) | (Harm::Alone, Generator::Scope(_)) => true,
            (Harm::Alone, Generator::Snowflake) => !self.has_node,
            // A run that does not fit the end of a range leaves that unused.
            (Harm::Alone, Generator::Segment(_)) => 2 * calls.values >= self.values[&generator],
        }
    }
}
