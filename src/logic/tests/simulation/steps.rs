//! Carries out the steps of a schedule.

use super::moves::MOST_SERVERS;
use super::schedule::{Action, COUNTERS, STEPS, Step, TAGS};
use super::server::{Network, Server, Settings};
use super::unknowable::Unknowable;
use super::world::World;
use crate::logic::codes::opaque::OpaqueKey;
use crate::logic::fleet::allocator::{nodes, operator, scopes, state::State};
use crate::logic::fleet::protocol::{Advance, Request, Uses};
use crate::logic::fleet::record::Standing;
use crate::logic::fleet::store::Catalog;
use crate::logic::name::{Name, clip};
use std::rc::Rc;

impl World {
    fn choose<T: Clone>(&self, among: &[T]) -> Option<T> {
        among.get(self.common.random() as usize % among.len().max(1)).cloned()
    }

    fn any(&self, is_fit: impl Fn(&Server) -> bool) -> Option<Rc<Server>> {
        self.choose(&self.all().into_iter().filter(|server| is_fit(server)).collect::<Vec<_>>())
    }

    /// Returns what it did, or None if it does not apply just now.
    pub fn take(&self, Step { action, seed }: Step) -> Option<String> {
        self.common.reseed(seed);
        self.expect_less_after(action);
        let done = self.choose_and_act(action);
        for server in self.all() {
            server.observe();
            if server.is_running() && server.run().wreck.is_some() {
                server.crash();
            }
        }
        done
    }

    fn choose_and_act(&self, action: Action) -> Option<String> {
        let has_room = self.all().len() < MOST_SERVERS;
        let server = match action {
            Action::Pass => {
                let span = self.choose(&[100, 300, 1000, 1000, 3000, 3000, 10_000, 45_000, 200_000])?;
                self.pass(span);
                return Some(format!("{span} ms"));
            }
            Action::Rest => {
                let has_standbys = self.all().iter().any(|server| server.is_standby());
                self.pass(3000);
                self.pass(if has_standbys { 1_500_000 } else { 150_000 });
                return Some(String::new());
            }
            Action::Traffic => {
                let mut served = Vec::new();
                for server in self.all().iter().filter(|server| !server.grants() && server.is_writable()) {
                    // More than it will be owed, while it can.
                    let runs = if self.reach(server).is_some() { 10 } else { 2 };
                    let has_drawn = self.draw(server, clip(TAGS[0]), 100, runs);
                    served.push((server.name.clone(), has_drawn, server.is_writable() && self.draw_snowflake(server)));
                }
                return Some(format!("{served:?}"));
            }
            Action::Outage => {
                let is_stop = self.choose(&[false, true])?;
                for server in self.all().iter().filter(|server| server.grants() && server.is_running()) {
                    if is_stop { self.stop(server) } else { server.set_fault(|faults| faults.network = Network::Cut) }
                }
                return Some(if is_stop { "by a stop" } else { "by a cut" }.into());
            }
            Action::Restore(copy) => {
                let backup = self.choose(&self.backups.borrow())?;
                return self.restore(backup, copy, self.choose(&[false, true])?);
            }
            Action::AddMember => self.any(|server| has_room && server.grants())?,
            Action::AddStandby => self.any(|server| has_room && server.is_awake())?,
            Action::Clone(_) => self.any(|server| has_room && server.is_writable())?,
            Action::Promote => self.any(Server::is_standby)?,
            Action::Destroy => self.any(|server| !server.grants())?,
            Action::Heal => self.any(|server| !server.is_running() || server.faults.get().is_any())?,
            Action::Crash
            | Action::CrashLater
            | Action::Stop
            | Action::Restart
            | Action::Freeze
            | Action::Network(_)
            | Action::FillDisk
            | Action::FillFolder
            | Action::Skew => self.any(Server::is_running)?,
            _ => self.any(Server::is_writable)?,
        };
        Some(format!("{} {}", server.name, self.act(action, &server)?))
    }

    fn act(&self, action: Action, server: &Rc<Server>) -> Option<String> {
        let (tag, counter): (Name, Name) = (clip(self.choose(&TAGS)?), clip(self.choose(&COUNTERS)?));
        let submit = |request: Request| Some(format!("{request:?}: {:?}", self.submit(server, request.clone())));
        let settings = server.settings.get();
        match action {
            Action::Draw => {
                let (length, runs) = self.choose(&[(1, 1), (5, 3), (10, 8), (100, 3), (300, 4), (300, 9)])?;
                return Some(format!("{runs} x {length} of {counter:?}: {}", self.draw(server, counter, length, runs)));
            }
            Action::Snowflake => return Some(self.draw_snowflake(server).to_string()),
            Action::Heal => {
                server.faults.take();
                self.boot(server);
            }
            Action::FollowHint => return self.follow_hint(server),
            Action::BackUp => {
                let backup = self.back_up(server);
                self.backups.borrow_mut().push(backup);
            }
            Action::AddMember => return Some(format!("gets {}", self.add_empty(Some(server.number)).name)),
            Action::AddStandby => return self.add_standby(server),
            Action::Crash => server.crash(),
            Action::CrashLater => server.set_fault(|faults| faults.fuse = Some(self.common.random() as u32 % 12)),
            Action::Stop => self.stop(server),
            Action::Restart => {
                if self.choose(&[false, true])? {
                    self.stop(server)
                } else {
                    server.crash()
                }
                self.stream(server);
                server.boot();
                self.stream(server);
                self.keep_history(server);
            }
            Action::Freeze => server.set_fault(|faults| faults.is_frozen = true),
            Action::Network(network) => server.set_fault(|faults| faults.network = network),
            Action::FillDisk => server.set_fault(|faults| faults.is_disk_full = true),
            Action::FillFolder => server.set_fault(|faults| faults.is_folder_full = true),
            Action::Skew => {
                let skew = self.choose(&[-3_600_000, -30_000, -4000, 4000, 30_000, 3_600_000])?;
                server.set_fault(|faults| faults.skew = skew);
                return Some(format!("by {skew} ms"));
            }
            Action::Clone(copy) => return self.clone_server(server, copy),
            Action::Promote => return self.promote(server),
            Action::TakeOver => return self.take_over(server),
            Action::ResetWal => self.reset_wal(server),
            Action::Destroy => self.destroy(server),
            Action::Repoint => {
                let to = self.any(|other| other.grants() && Some(other.number) != settings.allocator)?;
                if !server.grants() {
                    self.configure(server, Settings { allocator: Some(to.number), ..settings });
                    return Some(format!("at {}", to.name));
                }
                return None;
            }
            Action::PointAtItself if settings.allocator.is_none() => {
                self.configure(server, Settings { allocator: Some(server.number), ..settings })
            }
            Action::Pin => {
                let pin = self.choose(&[None, Some(2), Some(9)])?;
                let is_unrecorded = settings.pin.is_some() && server.count_listed() == Ok(0);
                if server.grants() && (is_unrecorded || server.disk.borrow().is_joined()) {
                    self.common.note(|| format!("No pin changes: {:?}", Unknowable::UncheckedPin));
                    return None;
                }
                if self.all().iter().filter(|other| other.grants()).count() > 1 {
                    self.common.note(|| format!("No pin changes: {:?}", Unknowable::UnnamedHolders));
                    return None;
                }
                self.configure(server, Settings { pin, ..settings });
                return Some(format!("to {pin:?}"));
            }
            Action::Advance => {
                return submit(Request::Advance(Advance {
                    tag: counter,
                    past: self.common.elapsed.get() / 20 + self.choose(&[500, 5000, 50_000])?,
                    stored: 0,
                    may_revive: false,
                }));
            }
            Action::Alter => return submit(Request::Alter { tag, step: None, max_step: self.choose(&[10, 12, 40]) }),
            // A single server's tag may start afresh.
            Action::Drop if server.record().is_ok_and(|record| record.standing != Standing::Alone) => {
                return submit(Request::Drop { tag });
            }
            Action::Create => {
                return submit(Request::Create {
                    tag,
                    start: 1,
                    steps: STEPS,
                    if_not_exists: true,
                    is_for_sequence: false,
                });
            }
            Action::Bury if server.grants() => {
                return Some(format!("{tag}: {:?}", server.commit(|| scopes::bury(&**server, tag, None))));
            }
            Action::Use if server.record().is_ok_and(|record| record.standing != Standing::Alone) => {
                let tags = self.choose(&[vec![], vec![(tag.to_string(), i64::MAX)]])?;
                return submit(Request::Uses(Uses { database: 1, after: String::new(), tags, is_last: true }));
            }
            Action::Key => {
                let key = OpaqueKey { width: 7, secret: vec![self.common.random() as u8; 16] };
                let create = Request::CreateKey { name: tag, key, if_not_exists: true };
                return submit(self.choose(&[create, Request::Key { name: tag }])?);
            }
            // Outside a recovery it is harmless, even if the member is only down. One that has moved still draws.
            Action::Retire if server.grants() && server.observe() == Some(State::Serving) => {
                let member = self.choose(&server.listed().ok()?).filter(|listing| !listing.has_moved)?.member;
                let retired = server.commit(|| operator::retire(&**server, &member.id.to_string()));
                return Some(format!("{retired:?}"));
            }
            Action::Unpin if server.grants() => {
                let node = self.choose(&[2, 9])?;
                return Some(format!("{node}: {:?}", server.commit(|| nodes::unpin(&**server, node))));
            }
            _ => return None,
        }
        Some(String::new())
    }
}
