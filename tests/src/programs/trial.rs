//! Takes a plain and an adopted database through the same steps.

use super::database::Database;
use super::exceptions::{self, Condition};
use super::step::{self, Action, Step};
use crate::server::LOCAL;
use crate::{Server, sandbox};
use std::fmt;

/// Nothing but the program takes locks on the plain server, so whoever waits there would wait for ever.
const BRIEF_WAIT: &str = "lock_timeout = '10ms'";
const TIMED_OUT: &str = "ERROR 55P03";

/// Any number of programs can use them, one after the other.
pub struct Servers {
    /// It has not loaded idgen.
    plain: Server,
    adopted: Server,
}

impl Servers {
    pub fn start() -> Servers {
        let plain = ["shared_preload_libraries = ''", BRIEF_WAIT];
        let [plain, adopted] = [plain, [LOCAL, "lock_timeout = '5s'"]].map(|settings| {
            let mut server = Server::create(&sandbox::bindir(), &[&settings[..], &["autovacuum = off"]].concat());
            server.boot();
            server.sql(step::ROLE);
            server.sql("CREATE DATABASE blank");
            server.connect_to("blank").sql(step::GRANTS);
            server
        });
        plain.connect_to("blank").sql(exceptions::FUNCTIONS);
        Servers { plain, adopted }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transaction {
    None,
    Open,
    Failed,
}

/// The outcomes of a program's last step.
pub struct Difference {
    pub plain: String,
    pub adopted: String,
}

pub struct Trial<'a> {
    servers: &'a mut Servers,
    plain: Database,
    adopted: Database,
    pub transactions: [Transaction; 2],
    /// An open transaction has adopted or reverted, and holds locks that the plain one has no reason for.
    is_adopting: bool,
    /// Those that were not left out.
    pub steps: Vec<Step>,
    /// How many of them ended in an error.
    pub errors: usize,
    /// What the last of them gave on the plain database.
    pub outcome: String,
}

impl<'a> Trial<'a> {
    pub fn begin(servers: &'a mut Servers) -> Trial<'a> {
        let [plain, adopted] = [&servers.plain, &servers.adopted].map(|server| Database::create(server, "a", "blank"));
        servers.adopted.connect_to("a").sql(step::EXTENSION);
        let transactions = [Transaction::None; 2];
        Trial {
            servers,
            plain,
            adopted,
            transactions,
            is_adopting: false,
            steps: Vec::new(),
            errors: 0,
            outcome: String::new(),
        }
    }

    pub fn take(&mut self, mut step: Step) -> Result<(), Difference> {
        if !self.allows(&step) {
            return Ok(());
        }
        // The client library loses its connection if a COPY is refused before it has asked for rows.
        if let Action::CopyIn { statement, .. } = &step.action {
            let without_rows = statement.replace("STDIN", "'/dev/null'");
            if self.peek(step.session, &without_rows).is_none() {
                step.action = Action::Sql(without_rows);
            }
        }
        let [plain, adopted] = self.perform(&step);
        let text = step.action.text();
        if plain.contains("ERROR")
            || ["BEGIN", "COMMIT", "ROLLBACK", "\\connect"].iter().any(|word| text.starts_with(word))
        {
            self.transactions[step.session] = self.find_transaction(step.session);
        }
        self.is_adopting |= matches!(step.action, Action::Idgen(_));
        self.is_adopting &= self.transactions != [Transaction::None; 2];
        self.errors += usize::from(plain.contains("ERROR"));
        self.steps.push(step);
        self.outcome.clone_from(&plain);
        if plain == adopted { Ok(()) } else { Err(Difference { plain, adopted }) }
    }

    /// Queries the plain database as a session sees it, and leaves no trace. None if that fails.
    pub fn peek(&mut self, session: usize, query: &str) -> Option<String> {
        let transaction = self.transactions[session];
        let session = self.plain.session(session);
        match transaction {
            Transaction::None => session.try_sql(query).ok(),
            Transaction::Failed => None,
            Transaction::Open => {
                let rows = session.try_sql(&format!("SAVEPOINT peek; {query}")).ok();
                session.sql("ROLLBACK TO peek; RELEASE peek");
                rows
            }
        }
    }

    fn holds(&mut self, session: usize, condition: &str) -> bool {
        self.peek(session, &format!("SELECT {condition}")).is_some_and(|answer| answer == "t")
    }

    fn find_transaction(&mut self, session: usize) -> Transaction {
        match self.plain.session(session).try_sql("SAVEPOINT peek") {
            Ok(_) => {
                self.plain.session(session).sql("RELEASE peek");
                Transaction::Open
            }
            Err(refusal) if refusal.0.starts_with("25P02") => Transaction::Failed,
            Err(refusal) => {
                refusal.says("25P01");
                Transaction::None
            }
        }
    }

    fn allows(&mut self, Step { session, action, condition }: &Step) -> bool {
        let is_alone = self.transactions[1 - session] == Transaction::None;
        let is_possible = match action {
            Action::Idgen(_) => {
                let may = "current_user = 'postgres' AND current_setting('transaction_read_only') = 'off'";
                is_alone && self.adopted.port == self.servers.adopted.port && self.holds(*session, may)
            }
            Action::Sql(sql) if sql.starts_with("BEGIN") => is_alone,
            _ if action.needs_quiet() => self.transactions == [Transaction::None; 2],
            _ => is_alone || !self.is_adopting,
        };
        match condition {
            Some(Condition::AboveStoredKeys(condition)) => is_possible && is_alone && self.holds(*session, condition),
            None => is_possible,
        }
    }

    fn perform(&mut self, Step { session, action, .. }: &Step) -> [String; 2] {
        match action {
            Action::Sql(_) | Action::CopyIn { .. } | Action::CopyOut(_) => return self.execute(*session, action),
            Action::Idgen(query) => {
                let rows = self.adopted.session(*session).try_sql(query);
                return [String::new(), rows.unwrap_or_else(|refusal| format!("ERROR {}", refusal.0))];
            }
            Action::Dump => return [&self.plain, &self.adopted].map(|side| side.dump_public(self.server_of(side))),
            Action::Restore | Action::RestoreWithoutIdgen => return self.restore(*action == Action::Restore),
            Action::Reconnect => {
                self.plain.disconnect(*session);
                self.adopted.disconnect(*session);
            }
            // A plain sequence does not notice a clean restart, so that server is spared it.
            Action::Restart => {
                self.plain.disconnect_both();
                self.adopted.disconnect_both();
                self.servers.adopted.restart();
            }
        }
        Default::default()
    }

    fn execute(&mut self, session: usize, action: &Action) -> [String; 2] {
        let plain = self.plain.execute(session, action);
        if !plain.contains(TIMED_OUT) {
            return [plain, self.adopted.execute(session, action)];
        }
        self.adopted.session(session).sql(&format!("SET {BRIEF_WAIT}"));
        let adopted = self.adopted.execute(session, action);
        // If the connection is lost, the outcome says so.
        drop(self.adopted.session(session).try_sql("RESET lock_timeout"));
        [plain, adopted]
    }

    fn server_of(&self, side: &Database) -> &Server {
        if side.port == self.servers.plain.port { &self.servers.plain } else { &self.servers.adopted }
    }

    /// Both sides are restored, since a dump changes a plain database too, as in the order of inherited columns.
    fn restore(&mut self, is_whole: bool) -> [String; 2] {
        self.plain.disconnect_both();
        self.adopted.disconnect_both();
        let names = if self.plain.name == "b" { ["d", "e"] } else { ["b", "c"] };
        let [plain, adopted] = [(&self.plain, names[0]), (&self.adopted, names[1])].map(|(side, name)| {
            let source = self.server_of(side);
            if is_whole {
                let copy = Database::create(source, name, "template0");
                return (copy.restore(source, &side.dump(source, &[])), copy);
            }
            let (target, dump) = (&self.servers.plain, side.dump_public(source));
            let copy = Database::create(target, name, "blank");
            (copy.restore(target, &format!("DROP SCHEMA public;\n{dump}")), copy)
        });
        (self.plain, self.adopted) = (plain.1, adopted.1);
        [plain.0, adopted.0]
    }
}

/// A few lines of each, from the first that differs.
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let same = self.plain.lines().zip(self.adopted.lines()).take_while(|(plain, adopted)| plain == adopted).count();
        for (side, outcome) in [("plain", &self.plain), ("adopted", &self.adopted)] {
            writeln!(f, "-- {side}:")?;
            for line in outcome.lines().skip(same.saturating_sub(1)).take(6) {
                writeln!(f, "--     {line}")?;
            }
        }
        Ok(())
    }
}
