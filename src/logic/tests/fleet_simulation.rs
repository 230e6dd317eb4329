//! A deterministic simulation of an operator, with the real members. The allocator is restored in
//! every way, fails over, is moved and moved back, and is replaced, while members crash, are cloned,
//! stop, are cut off or are lost. No value or lease may be given twice, and the fleet must recover.

use super::fleet_model::{LEASE_TIME, Model, Protection};
use super::{LAYOUT, T};
use crate::logic::draw::block::Block;
use crate::logic::fleet::history::Recovery;
use crate::logic::fleet::lease::{self, Lease};
use crate::logic::fleet::member::{Effect, GeneratorView, Member, Situation};
use crate::logic::fleet::memory::{Memory, Note};
use crate::logic::fleet::protocol::{Grant, Reply, Request};
use crate::logic::fleet::record::FleetId;
use crate::logic::name::clip;
use crate::logic::time::{Millis, Monotonic, UnixTime};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::collections::BTreeMap;
use uuid::Uuid;

const TICK: Millis = 250;
const SHARED_TAG: &str = "shared";

struct Shard {
    member: Member<()>,
    holder: Uuid,
    place: u64,
    disk: Vec<Note>,
    lease: Option<Lease>,
    allocator: usize,
    is_reachable: bool,
    granted_at: UnixTime,
}

struct World {
    rng: StdRng,
    now: UnixTime,
    /// None once it is gone.
    allocators: Vec<Option<Model>>,
    current: usize,
    backups: Vec<Model>,
    shards: Vec<Shard>,
    /// The tag that only the allocator's own server draws on. The operator keeps making new ones.
    own_tag: usize,
    blocks: BTreeMap<String, Vec<Block>>,
    leases: BTreeMap<(u32, UnixTime, Uuid), UnixTime>,
}

impl World {
    fn boot_shard(&mut self, disk: Vec<Note>, place: u64, allocator: usize) -> Shard {
        let [id, start, holder] = [(); 3].map(|()| Uuid::from_u128(self.rng.random()));
        let member = Member::new(Memory::load(disk.clone(), place, id), start, String::new(), holder, None);
        Shard { member, holder, place, disk, lease: None, allocator, is_reachable: true, granted_at: T }
    }

    fn run(&mut self, span: Millis) {
        for _ in 0..span / TICK {
            self.now = self.now + TICK;
            for allocator in self.allocators.iter_mut().flatten() {
                for tag in [SHARED_TAG.to_owned(), self.own_tag.to_string()] {
                    // Now and then a bulk load, which goes through more blocks in a moment than a restore skips.
                    let count = if self.rng.random_bool(0.02) { 100 } else { 1 };
                    let blocks = (0..count).filter_map(|_| allocator.grant(&tag, false, self.now).ok());
                    self.blocks.entry(tag.clone()).or_default().extend(blocks);
                }
            }
            (0..self.shards.len()).for_each(|index| self.step(index));
        }
    }

    fn step(&mut self, index: usize) {
        let (shard, now) = (&mut self.shards[index], self.now);
        let Some(allocator) = self.allocators[shard.allocator].as_mut().filter(|_| shard.is_reachable) else {
            return drop(shard.member.on_lost_connection());
        };
        // What the last step noted is written only now, so a crash loses it.
        shard.disk.extend(shard.member.memory.take_unsaved());
        if shard.disk.len() > 500 {
            shard.disk = shard.member.memory.all_notes();
        }
        let generator = Some(GeneratorView { layout: LAYOUT, reached: now, lease: shard.lease });
        let at = Situation {
            now: Monotonic(now - T),
            clock: now,
            lease_time: LEASE_TIME,
            is_standby: false,
            is_saved: true,
            generator,
        };
        let batch = shard.member.next_batch(&at, || {
            vec![(
                (),
                Request::Grant(Grant { tag: clip(SHARED_TAG), step: 0, least: 1, above: 0, is_remembered: false }),
            )]
        });
        let replies = allocator.exchange(&batch, now, self.rng.random());
        if self.rng.random_bool(0.03) {
            return drop(shard.member.on_lost_connection());
        }
        for effect in shard.member.on_replies(replies, &at) {
            match effect {
                Effect::Answer((), Reply::Block { block, .. }) => {
                    self.blocks.entry(SHARED_TAG.into()).or_default().push(block);
                    shard.granted_at = now;
                }
                Effect::Lease(granted) => {
                    let lease = *shard.lease.insert(lease::accept(shard.lease, granted).0);
                    self.leases.insert((lease.node, lease.from, shard.holder), lease.until);
                }
                _ => {}
            }
        }
    }

    fn allocator(&mut self) -> &mut Model {
        self.allocators[self.current].as_mut().unwrap()
    }

    fn start_copy(&mut self, mut copy: Model, recovery: Recovery, is_dump: bool) {
        copy.boot(recovery, is_dump, self.now, self.rng.random());
        self.allocators.push(Some(copy));
        self.current = self.allocators.len() - 1;
    }

    fn repoint(&mut self, index: usize, allocator: usize) {
        let shard = &mut self.shards[index];
        shard.allocator = allocator;
        shard.member.on_lost_connection();
        shard.member.forget_allocator();
    }

    fn replace_allocator(&mut self, copy: Model, recovery: Recovery, is_dump: bool) {
        self.allocators[self.current] = None;
        self.start_copy(copy, recovery, is_dump);
        (0..self.shards.len()).for_each(|index| self.repoint(index, self.current));
    }

    fn some_time(&mut self) {
        let span = *[0, 500, 3000, 30_000].choose(&mut self.rng).unwrap();
        self.run(span);
    }

    fn make_a_move(&mut self) {
        let index = self.rng.random_range(0..self.shards.len());
        let kinds =
            [(Recovery::Backup, false), (Recovery::Archive, false), (Recovery::None, true), (Recovery::None, false)];
        match self.rng.random_range(0..9) {
            0 => {
                let backup = self.allocator().clone();
                self.backups.push(backup);
                self.own_tag += 1;
            }
            1 | 2 => {
                self.shards[index].is_reachable = self.rng.random();
                self.some_time();
                let (backup, (recovery, is_dump)) =
                    (self.backups.choose(&mut self.rng).unwrap().clone(), *kinds.choose(&mut self.rng).unwrap());
                self.replace_allocator(backup, recovery, is_dump);
            }
            3 => {
                let standby = self.allocator().clone();
                self.run(1000);
                self.replace_allocator(standby.clone(), Recovery::Standby, false);
                if self.rng.random() {
                    self.run(5000);
                    self.replace_allocator(standby, Recovery::Standby, false);
                }
            }
            4 => {
                let kind = *kinds[..3].choose(&mut self.rng).unwrap();
                self.move_allocator(kind);
            }
            5 => {
                let Shard { disk, place, allocator, .. } = &self.shards[index];
                self.shards[index] = self.boot_shard(disk.clone(), *place, *allocator);
            }
            6 if self.shards.len() < 6 => {
                let (disk, place) = (self.shards[index].disk.clone(), self.rng.random());
                let clone = self.boot_shard(disk, place, self.current);
                self.shards.push(clone);
            }
            7 => {
                // Every member is cut off while the allocator's own server goes on, and then that is lost.
                self.shards.iter_mut().for_each(|shard| shard.is_reachable = false);
                self.run(60_000);
                self.replace_allocator(self.backups.last().unwrap().clone(), Recovery::Backup, false);
            }
            _ => {
                // An empty replacement, which members refuse until the old allocator is back.
                let old = self.allocators[self.current].take().unwrap();
                let mut empty = Model::new(FleetId(self.rng.random()), old.removed, self.now);
                let hello = self.shards[index].member.memory.identity().clone();
                let hello = crate::logic::fleet::protocol::Hello {
                    start: Uuid::nil(),
                    fleet: hello.fleet,
                    term: hello.term,
                    is_standby: false,
                    learnt: None,
                };
                assert_eq!(empty.exchange(&[Request::Hello(hello)], self.now, 0), [Reply::OtherFleet]);
                self.replace_allocator(old, Recovery::None, false);
            }
        }
        self.some_time();
    }

    /// The source runs on, with its own callers, while members go to and fro.
    fn move_allocator(&mut self, (recovery, is_dump): (Recovery, bool)) {
        let (source, copy) = (self.current, self.allocator().clone());
        self.some_time();
        self.start_copy(copy, recovery, is_dump);
        let mut order: Vec<_> = (0..self.shards.len()).collect();
        order.shuffle(&mut self.rng);
        // The first to move goes back, before the others have followed or after.
        let goes_back_after = self.rng.random_range(0..=order.len());
        for (turn, &index) in order.iter().enumerate() {
            self.repoint(index, self.current);
            self.some_time();
            if turn == goes_back_after {
                self.repoint(order[0], source);
            }
        }
        self.run(60_000);
        self.repoint(order[0], self.current);
        self.some_time();
        self.allocators[source] = None;
    }

    fn heal(&mut self) {
        self.shards.iter_mut().for_each(|shard| shard.is_reachable = true);
        self.run(6000);
        // A crash in a member's first moment leaves an identity that nobody has any more.
        let alive: Vec<_> = self.shards.iter().map(|shard| shard.member.memory.identity().member).collect();
        if self.allocator().missing().any(|id| !alive.contains(&id)) {
            let now = self.now;
            self.allocator().recover(now);
            self.run(3000);
        }
        assert!(self.shards.iter().all(|shard| self.now - shard.granted_at < 3000), "the fleet did not recover");
    }
}

/// Returns how many blocks and leases overlap an earlier one.
fn simulate(seed: u64, removed: Option<Protection>) -> usize {
    let (rng, allocators) = (StdRng::seed_from_u64(seed), vec![Some(Model::new(FleetId(1), removed, T))]);
    let (backups, shards, blocks, leases) = Default::default();
    let mut world = World { rng, now: T, allocators, current: 0, backups, shards, own_tag: 0, blocks, leases };
    world.shards = (1..=3).map(|place| world.boot_shard(Vec::new(), place, 0)).collect();
    world.heal();
    world.backups = vec![world.allocator().clone()];
    for _ in 0..60 {
        world.make_a_move();
        world.heal();
    }
    assert!(world.blocks[SHARED_TAG].len() > 5000);
    let blocks = world.blocks.into_values().map(|mut blocks| {
        blocks.sort_by_key(|block| block.after);
        blocks.windows(2).filter(|pair| pair[0].last > pair[1].after).count()
    });
    let leases: Vec<_> = world.leases.into_iter().collect();
    let is_overlap = |pair: &&[((u32, UnixTime, Uuid), UnixTime)]| {
        pair[0].0.0 == pair[1].0.0 && pair[0].0.2 != pair[1].0.2 && pair[0].1 > pair[1].0.1
    };
    blocks.sum::<usize>() + leases.windows(2).filter(is_overlap).count()
}

#[test]
fn no_move_of_an_operator_repeats_a_range() {
    for seed in 0..20 {
        assert_eq!(simulate(seed, None), 0, "seed {seed}");
    }
}

#[test]
fn without_any_one_protection_the_simulation_finds_repeats() {
    for removed in [Protection::Hold, Protection::Terms, Protection::Learning, Protection::Restraint] {
        assert!((0..10).any(|seed| simulate(seed, Some(removed)) > 0), "{removed:?}");
    }
}
