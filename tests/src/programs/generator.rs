//! Chooses each step of a program by what the plain database holds, so that most statements are valid.

use super::exceptions::{self, Condition};
use super::grammar::{self, Expansion};
use super::statements::{self, Statements};
use super::step::{ADOPT, Action, FIND_UNADOPTED, REVERT, Step};
use super::trial::{Difference, Transaction, Trial};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const LENGTH: usize = 120;
/// A program begins with this many creations.
const OPENING: usize = 4;

struct Generator<'a, 'b> {
    trial: &'a mut Trial<'b>,
    random: StdRng,
    session: usize,
}

/// Stops at the first difference.
pub fn run(trial: &mut Trial, seed: u64) -> Result<(), Difference> {
    Generator { trial, random: StdRng::seed_from_u64(seed), session: 0 }.program()
}

impl Generator<'_, '_> {
    fn program(&mut self) -> Result<(), Difference> {
        let adoption = if self.random.random() { 0 } else { self.random.random_range(1..LENGTH / 2) };
        let ending = self.random.random_range(0..8);
        for turn in 0..LENGTH {
            if turn == adoption {
                self.adopt()?;
            }
            match (LENGTH - turn, ending) {
                (30, 0) => self.revert_for_a_while()?,
                (20, 1) => self.revert()?,
                (30, 2 | 3) => self.restore(Action::Restore)?,
                (10, 4 | 5) => self.restore(Action::RestoreWithoutIdgen)?,
                _ if turn < OPENING => self.statement(statements::CREATIONS)?,
                _ => self.anything()?,
            }
        }
        self.inspect()
    }

    fn take(&mut self, action: Action, condition: Option<Condition>) -> Result<(), Difference> {
        self.trial.take(Step { session: self.session, action, condition })
    }

    fn sql(&mut self, sql: &str) -> Result<(), Difference> {
        self.take(Action::Sql(sql.into()), None)
    }

    /// Moves to the session that has a transaction open, and ends that.
    fn commit(&mut self) -> Result<(), Difference> {
        let Some(busy) = self.trial.transactions.iter().position(|&state| state != Transaction::None) else {
            return Ok(());
        };
        self.session = busy;
        self.sql("COMMIT")
    }

    fn become_administrator(&mut self) -> Result<(), Difference> {
        self.commit()?;
        self.sql("RESET ROLE")
    }

    /// Takes the statements that a query gives.
    fn follow(&mut self, query: &str) -> Result<(), Difference> {
        let statements = self.trial.peek(self.session, query).unwrap_or_default();
        statements.lines().try_for_each(|statement| self.sql(statement))
    }

    /// One in four is the start of a transaction, which may yet roll back.
    fn adopt(&mut self) -> Result<(), Difference> {
        self.become_administrator()?;
        self.follow(exceptions::CATCH_UP)?;
        if self.random.random_ratio(1, 4) {
            self.sql("BEGIN")?;
            self.take(ADOPT, Some(exceptions::may_adopt()))?;
            self.conclude()?;
            self.become_administrator()?;
            self.follow(exceptions::CATCH_UP)?;
        }
        self.take(ADOPT, Some(exceptions::may_adopt()))
    }

    fn change(&mut self) -> Result<(), Difference> {
        if self.trial.transactions == [Transaction::None; 2] {
            self.follow(exceptions::REWIND)?;
        }
        let before = self.trial.peek(self.session, exceptions::FILES).unwrap_or_default();
        self.statement(statements::CHANGES)?;
        self.follow(exceptions::WIDEN)?;
        let after = self.trial.peek(self.session, exceptions::FILES).unwrap_or_default();
        let is_open = self.trial.transactions[self.session] == Transaction::Open;
        if is_open && exceptions::has_rewritten(&before, &after) { self.conclude() } else { Ok(()) }
    }

    /// Ends a transaction that has adopted or rewritten a sequence. It draws only if it is going to commit.
    fn conclude(&mut self) -> Result<(), Difference> {
        self.session = 1 - self.session;
        self.statement(statements::READS)?;
        self.session = 1 - self.session;
        if self.random.random_ratio(1, 3) {
            self.statement(statements::READS)?;
            return self.sql("ROLLBACK");
        }
        for statements in [statements::WRITES, statements::CALLS, statements::READS] {
            self.sql("SAVEPOINT kept")?;
            self.statement(statements)?;
            if self.trial.transactions[self.session] == Transaction::Failed {
                self.sql("ROLLBACK TO kept")?;
            }
        }
        self.sql("COMMIT")
    }

    fn revert(&mut self) -> Result<(), Difference> {
        self.become_administrator()?;
        self.follow(exceptions::CATCH_UP)?;
        self.take(REVERT, Some(exceptions::no_sequence_is_behind()))
    }

    fn revert_for_a_while(&mut self) -> Result<(), Difference> {
        self.revert()?;
        (0..5).try_for_each(|_| self.statement(statements::WRITES))?;
        self.adopt()
    }

    fn restore(&mut self, action: Action) -> Result<(), Difference> {
        self.become_administrator()?;
        self.follow(exceptions::REWIND)?;
        if action == Action::RestoreWithoutIdgen {
            self.take(FIND_UNADOPTED, None)?;
            return self.take(action, None);
        }
        self.follow(exceptions::CATCH_UP)?;
        self.take(action, Some(exceptions::no_sequence_is_behind()))
    }

    fn inspect(&mut self) -> Result<(), Difference> {
        self.become_administrator()?;
        self.take(FIND_UNADOPTED, None)?;
        self.take(Action::Dump, None)
    }

    fn anything(&mut self) -> Result<(), Difference> {
        let is_beside_transaction = self.trial.transactions[1 - self.session] != Transaction::None;
        if self.random.random_ratio(1, if is_beside_transaction { 2 } else { 10 }) {
            self.session = 1 - self.session;
        }
        let transaction = self.trial.transactions[self.session];
        if transaction == Transaction::Failed {
            return self.statement(statements::AFTER_FAILURE);
        }
        match self.random.random_range(0..100) {
            0..20 if transaction == Transaction::Open && self.random.random() => {
                self.statement(statements::INSIDE_TRANSACTION)
            }
            0..26 => self.statement(statements::WRITES),
            26..48 => self.statement(statements::CALLS),
            48..60 => self.statement(statements::READS),
            60..70 => self.statement(statements::CREATIONS),
            70..87 => self.change(),
            87..90 => self.statement(statements::SETTINGS),
            90..98 if transaction == Transaction::Open => self.statement(statements::INSIDE_TRANSACTION),
            90..98 => self.statement(statements::OUTSIDE_TRANSACTION),
            98 => self.take(Action::Reconnect, None),
            _ => self.take(Action::Restart, None),
        }
    }

    /// Does nothing if several tries find no statement whose objects exist.
    fn statement(&mut self, statements: Statements) -> Result<(), Difference> {
        let objects = self.trial.peek(self.session, grammar::OBJECTS);
        assert!(objects.is_some() || self.trial.transactions[self.session] == Transaction::Failed);
        let objects = objects.unwrap_or_default();
        let text = (0..10).find_map(|_| {
            let (_, pattern) = statements.choose_weighted(&mut self.random, |(weight, _)| *weight).unwrap();
            let ask = &mut |query: &str| self.trial.peek(self.session, query);
            Expansion { random: &mut self.random, objects: &objects, ask, bound: Default::default() }.expand(pattern)
        });
        let Some(text) = text else { return Ok(()) };
        let (text, condition) = match text.split_once(" PROVIDED ") {
            Some((text, condition)) => (text, Some(Condition::AboveStoredKeys(condition.into()))),
            None => (text.as_str(), None),
        };
        self.take(Action::statement(text), condition)
    }
}
