//! Someone who does what a hint says and nothing else, and knows which servers are gone for good.

use crate::ledger::{BOTH, ORDERS, fresh_order};
use crate::{Generator, Ledger, Refusal, Server, Session, until};

pub struct Operator<'a> {
    pub allocator: &'a Server,
    /// The ports of members that will never run again.
    pub gone: &'a [u16],
    pub ledger: &'a Ledger,
}

impl Operator<'_> {
    /// From both generators.
    #[track_caller]
    pub fn draw(&self, server: &Server, count: usize) {
        for generator in BOTH {
            self.draw_from(server, generator, count);
        }
    }

    #[track_caller]
    pub fn draw_from(&self, server: &Server, generator: Generator, count: usize) {
        self.insist(&mut server.connect(), generator, |session| {
            self.ledger.try_draw(session, fresh_order(), generator, count).map(drop)
        });
    }

    /// Into `orders`. Says whether a member had to be retired.
    #[track_caller]
    pub fn insert(&self, session: &mut Session, count: usize) -> bool {
        self.insist(session, ORDERS, |session| self.ledger.try_insert(session, count))
    }

    /// Follows the hint of each refusal until `attempt` succeeds. Says whether a member had to be retired.
    #[track_caller]
    fn insist(
        &self,
        session: &mut Session,
        generator: Generator,
        attempt: impl Fn(&mut Session) -> Result<(), Refusal>,
    ) -> bool {
        let (mut last, mut has_retired) = (String::new(), false);
        until("the hints have ended the refusal", || {
            let Err(refusal) = attempt(session) else { return true };
            assert!(!refusal.0.starts_with("23505"), "a key was repeated: {}", refusal.0);
            if refusal.0 != last {
                eprintln!("refused: {}", refusal.0);
                last.clone_from(&refusal.0);
            }
            if refusal.0.contains("waiting for reports") {
                has_retired |= retire_one(self.allocator.port, |name| self.gone.iter().any(|&port| is_at(name, port)));
            } else if let Some(statement) = refusal.statement().filter(|_| !refusal.0.starts_with("53000")) {
                // In a hint, N is the highest ID issued anywhere.
                session.sql(&statement.replace(", N)", &format!(", {})", self.ledger.highest(generator))));
            }
            false
        });
        has_retired
    }
}

/// Whether a name in `idgen.members` is that of the server on `port`.
pub fn is_at(name: &str, port: u16) -> bool {
    name.trim_end_matches(')').ends_with(&format!(":{port}"))
}

/// Retires a member that a recovery waits for, if one is gone. False if none is, or after any error.
pub fn retire_one(allocator_port: u16, is_gone: impl Fn(&str) -> bool) -> bool {
    let Ok(mut session) = Session::open(allocator_port, "postgres", "postgres") else { return false };
    let missing = session.try_sql("SELECT name FROM idgen.members WHERE missing ORDER BY name").unwrap_or_default();
    let Some(gone) = missing.lines().find(|name| is_gone(name)) else { return false };
    // A recovery's last step awaits running members for a moment, and a successor may bear the name of one that is gone.
    std::thread::sleep(std::time::Duration::from_millis(500));
    let cause = Refusal(session.try_sql("SELECT idgen_status()->>'waiting_for'").unwrap_or_default());
    if !cause.0.contains("waiting for reports") {
        return false;
    }
    let hinted = cause.remedy();
    // A statement that names nobody retires all who are missing.
    let is_apt =
        if hinted.contains('\'') { hinted.contains(&format!("'{gone}'")) } else { missing.lines().all(is_gone) };
    let named = format!("SELECT idgen.retire('{gone}')");
    session.try_sql(if is_apt { hinted } else { &named }).is_ok()
}
