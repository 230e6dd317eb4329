//! What callers do on a server.

use super::judge::Line;
use super::server::{LAYOUT, Server};
use super::world::World;
use crate::logic::draw::pick::{Pick, Residue};
use crate::logic::draw::slot::Draw;
use crate::logic::draw::snowflake::{Moment, Policy};
use crate::logic::error::{Error, Result};
use crate::logic::fleet::allocator::reach::Asker;
use crate::logic::fleet::allocator::requests;
use crate::logic::fleet::allocator::state::{self, State};
use crate::logic::fleet::history;
use crate::logic::fleet::protocol::{Grant, Reply, Request};
use crate::logic::fleet::record::Record;
use crate::logic::fleet::store::{Catalog, Host};
use crate::logic::name::Name;
use crate::logic::time::{Lsn, UnixTime};

const PATIENCE: usize = 7;

impl Server {
    pub fn commit<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        self.observe();
        let result = self.transaction(work);
        self.observe();
        if self.flush() { result } else { Err(Error::Unconfirmed) }
    }

    /// Shows the judge what monitoring would show.
    pub fn observe(&self) -> Option<State> {
        if !self.is_writable() {
            return None;
        }
        let state = state::current(self, &self.record().ok()?).ok()?;
        self.judge().saw_state(self, state);
        Some(state)
    }
}

impl World {
    /// A session's request. None if no answer comes.
    pub fn submit(&self, server: &Server, request: Request) -> Option<Reply> {
        if !server.is_member() {
            let reply = server.commit(|| requests::execute(server, &request, Asker::Own));
            let reply = reply.unwrap_or_else(|error| Reply::Failed(error.into()));
            server.judge().saw_reply(server, None, &request, &reply);
            return Some(reply);
        }
        server.run().answers.clear();
        server.run().posted.push(request);
        self.talk(server);
        let mut run = server.run();
        run.posted.clear();
        run.answers.pop()
    }

    /// Every member takes a turn, as it would within a caller's wait.
    fn wait_a_moment(&self) {
        self.common.elapsed.set(self.common.elapsed.get() + 500);
        self.all().iter().for_each(|server| self.talk(server));
    }

    fn refill(&self, server: &Server, tag: Name, least: i64) {
        if server.is_member() {
            server.run().buffer(tag).ask(least, self.common.time());
            return self.talk(server);
        }
        let above = server.run().buffer(tag).statistics().highest;
        if let Some(Reply::Block { block, .. }) =
            self.submit(server, Request::Grant(Grant { tag, step: 1, least, above }))
        {
            server.run().buffer(tag).offer(block, Lsn(0), self.common.time());
        }
    }

    /// Draws `runs` runs of `length` values, and says whether it got them all.
    pub fn draw(&self, server: &Server, name: Name, length: u64, runs: u32) -> bool {
        (0..runs).all(|_| {
            let take = || server.run().buffer(name).draw(Pick::Run(length), Lsn(0), self.common.time());
            let mut drawn = take();
            // A caller waits for a few rounds, in which a block may be too short or a ceiling be raised.
            for round in 0..PATIENCE {
                if drawn == Draw::Dry && round > 0 {
                    self.wait_a_moment();
                }
                if drawn != Draw::Dry || !server.is_writable() {
                    break;
                }
                self.refill(server, name, length as i64);
                drawn = take();
            }
            self.saw_call(server, Line::Counter(name), length as i64, matches!(drawn, Draw::Value(_)));
            let (Draw::Value(taken), true) = (drawn, server.is_awake()) else { return false };
            issue(server, Line::Counter(name), taken.value - 1, taken.value - 1 + length as i64);
            if taken.prefetch && server.run().buffer(name).wants_spare() {
                self.refill(server, name, 1);
            }
            server.is_awake()
        })
    }

    /// One ID stands for every millisecond that the generator passes over, since with another clock it
    /// would have issued there.
    pub fn draw_snowflake(&self, server: &Server) -> bool {
        let is_served = self.try_snowflake(server)
            || (0..PATIENCE).any(|_| {
                self.wait_a_moment();
                server.is_writable() && self.try_snowflake(server)
            });
        self.saw_call(server, Line::Node(0), 1, is_served);
        is_served
    }

    fn try_snowflake(&self, server: &Server) -> bool {
        let (now, reached) = (server.clock(), || server.run().generator.reached(LAYOUT));
        if !server.is_member() {
            match self.submit(server, Request::OwnNode { next: now.max(reached()) }) {
                Some(Reply::Lease(lease)) => server.accept(Some(lease)),
                _ => return false,
            }
        }
        let Some(lease) = server.run().lease else { return false };
        let reached = reached();
        let target = server.run().keeper.next_mark(now, reached, lease.until);
        if let Some(target) = target {
            let position = server.raise_mark(target);
            server.run().keeper.pending = Some((target, position));
        }
        server.flush();
        let (is_restrained, mut run) = (server.is_restrained(), server.run());
        run.keeper.confirm(Lsn(server.flushed.borrow().end.position));
        let limit = if is_restrained { history::restrained_limit(run.mark_at_start, now) } else { UnixTime::NEVER };
        run.generator.extend(LAYOUT, run.keeper.mark.min(lease.until).min(limit));
        let moment = Moment { now, monotonic: self.common.time(), random: 0 };
        let Ok(id) = run.generator.next(LAYOUT, Policy::Logical, Residue::ANY, moment) else { return false };
        let (parts, after) = (LAYOUT.unpack(id), (reached - 1).max(run.last_issued).max(now - 60_000));
        run.last_issued = parts.time;
        drop(run);
        if parts.time > after && server.is_awake() {
            if !server.is_member() {
                server.judge().saw_own_ids(server, parts.node, after.0, parts.time.0);
            }
            issue(server, Line::Node(parts.node), after.0, parts.time.0);
        }
        true
    }
}

/// The values go into rows.
fn issue(server: &Server, line: Line, after: i64, last: i64) {
    server.judge().saw_issue(server, line, after, last);
    server.log_record(|disk, _| {
        let mark = disk.mark.unwrap_or_default();
        (disk.last_commit, disk.record) = (server.clock(), disk.record.map(|record| Record { mark, ..record }));
    });
    server.flush();
}
