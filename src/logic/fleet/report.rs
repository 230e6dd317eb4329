//! A member's report of all that it remembers, a page at a time.

use super::memory::{Identity, Memory};
use super::protocol::{Fact, Report};

const FACTS_IN_A_PAGE: usize = 1000;

pub struct Pages {
    /// Those that are left, last first.
    facts: Vec<Fact>,
    /// The allocator has taken a page, and so knows the member.
    pub has_begun: bool,
    /// Keys go by name alone until the allocator says that it lacks one.
    pub has_secrets: bool,
}

impl Pages {
    pub fn of(memory: &Memory) -> Pages {
        Pages { facts: memory.facts().rev().collect(), has_begun: false, has_secrets: false }
    }

    /// The same page until it is `taken`.
    pub fn next(&self, identity: &Identity, name: &str) -> Report {
        let shown = |fact: &Fact| match fact {
            Fact::Key(name, _) if !self.has_secrets => Fact::KeyName(name.clone()),
            other => other.clone(),
        };
        Report {
            member: identity.member,
            name: name.into(),
            copied_from: identity.copied_from,
            term: identity.term,
            last_reported: identity.last_reported,
            is_foreign: identity.is_foreign,
            facts: self.facts.iter().rev().take(FACTS_IN_A_PAGE).map(shown).collect(),
            is_last: self.facts.len() <= FACTS_IN_A_PAGE,
        }
    }

    pub fn taken(&mut self, page: &Report) {
        self.facts.truncate(self.facts.len() - page.facts.len());
        self.has_begun = true;
    }
}
